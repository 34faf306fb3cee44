"""What a user may say of an optical cube's objects. This module loads no scientific library."""

from typing import Annotated, Any

from typing_extensions import TypedDict

from cubeflow.core.options import Option


class RedshiftOptions(TypedDict, total=False):
    """Redshifts in an optical cube"""

    redshift_range: Annotated[
        Any, Option(None, "Where galaxies and quasars may lie.", "LOW,HIGH", "up to 13")
    ]
    line_list: Annotated[
        Any,
        Option(None, "A table of the lines to seek: name, wavelength.", shown="cubeflow's own", is_path=True),
    ]
