"""The table of finders, and every option of `find`. This module loads no scientific library."""

from importlib import import_module
from typing import Annotated, Any

from typing_extensions import TypedDict

from cubeflow.core.options import Option
from cubeflow.detection.finder import Domain, Finder
from cubeflow.optical.matched.finder import OpticalMatched
from cubeflow.optical.selfi.finder import Selfi, SelfiOptions
from cubeflow.radio.lisa.finder import Lisa, LisaOptions
from cubeflow.radio.matched.finder import RadioMatched
from cubeflow.run.repair.given_mask import GivenMask, MaskOptions

FINDERS: list[Finder] = [RadioMatched(), Lisa(), OpticalMatched(), Selfi(), GivenMask()]
DEFAULT_METHOD = "matched"
METHODS = list(dict.fromkeys(["auto", *(finder.name for finder in FINDERS)]))


class ReadingOptions(TypedDict, total=False):
    """Reading the cube"""

    hdu: Annotated[int | str | None, Option(None, "The HDU's name or number.", "NAME", "the first cube")]
    stokes: Annotated[int | None, Option(None, "The 0-based plane on a fourth axis.", "N", "Stokes I")]
    beam: Annotated[Any, Option(None, "The beam, in arcsec and degrees.", "MAJ[,MIN[,PA]]")]
    seeing: Annotated[Any, Option(None, "An optical cube's FWHM at the middle of its band.", "ARCSEC")]
    lsf: Annotated[
        Any,
        Option(None, "The line spread's FWHM: in Å, as 100km/s or R=2700, or as 5000:2.9,9000:2.5.", "FWHM"),
    ]
    rest_frequency: Annotated[Any, Option(None, "Such as 115.271GHz, or HI.", "FREQ")]
    unit: Annotated[Any, Option(None, "The unit of the voxels, such as Jy/beam or K.", "UNIT")]
    cards: Annotated[dict[str, Any] | None, Option(None, "Replace a header card.", "KEY=VALUE")]


class RegionOptions(TypedDict, total=False):
    """The part of the cube to search"""

    region: Annotated[
        Any,
        Option(None, "Such as x=0..199,velocity=900..1500, or a DS9 file.", "RANGES|FILE", "the whole cube"),
    ]
    flag: Annotated[
        Any,
        Option(
            None,
            "Leave out ranges such as z=10..20, DS9 regions, listed positions, or a cube of flags.",
            "RANGES|FILE",
            repeats=True,
        ),
    ]
    flag_radius: Annotated[
        Any, Option(None, "Around those positions; or such as 5pix.", "ARCSEC", "each row's, or two beams")
    ]


class ClusterOptions(TypedDict, total=False):
    """Where it runs"""

    workers: Annotated[
        int | None,
        Option(
            None, "Threads to use.", "N", "one for each core", {"ge": 1, "le": 1024}, changes_result=False
        ),
    ]
    scheduler: Annotated[
        Any,
        Option(
            None, "A running Dask cluster: its address or scheduler file.", "ADDRESS", changes_result=False
        ),
    ]


class MethodOptions(TypedDict, total=False):
    """The finder"""

    method: Annotated[str, Option("auto", "How to search.", "|".join(METHODS))]


class FindOptions(
    MethodOptions,
    LisaOptions,
    SelfiOptions,
    MaskOptions,
    RegionOptions,
    ReadingOptions,
    ClusterOptions,
    total=False,
):
    """Every option of `find`. A finder with options of its own adds them to these bases."""


def domain_named(name: str) -> Domain:
    """Radio or optical. Only the one in use is loaded."""
    return import_module(f"cubeflow.{name}.domain")
