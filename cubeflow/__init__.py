"""Find and measure galaxies in spectral cubes too large for memory."""

import logging
import sys

import lazy_loader
from wrapt import register_post_import_hook

__version__ = "0.4.1"

# The names in __init__.pyi load on first use, so that `cubeflow --help` does not wait for NumPy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

register_post_import_hook("cubeflow.accessor:register", "xarray")

# A notebook shows what the command line does: the assumptions made, and the link to the dashboard.
if "ipykernel" in sys.modules and not (_log := logging.getLogger("cubeflow")).hasHandlers():
    _log.addHandler(logging.StreamHandler(sys.stdout))
    _log.setLevel(logging.INFO)
