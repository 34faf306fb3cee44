"""The options of radio flux measurements."""

from typing import Annotated, Any

from typing_extensions import TypedDict

from cubeflow.core.options import Option


class BeamOptions(TypedDict, total=False):
    """Fluxes in radio cubes that are not fully cleaned"""

    psf: Annotated[
        Any,
        Option(None, "An image or cube of the dirty beam.", shown="the noise's correlation", is_path=True),
    ]
