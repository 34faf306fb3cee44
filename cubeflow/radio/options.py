"""The options that every radio finder takes."""

from typing import Annotated, Any

from typing_extensions import TypedDict

from cubeflow.core.options import Option
from cubeflow.detection.finder import TemplateOptions
from cubeflow.radio.measure.options import BeamOptions


class NoiseOptions(TypedDict, total=False):
    """The noise of radio cubes"""

    weights: Annotated[Any, Option(None, "A cube or map proportional to the inverse variance.", is_path=True)]
    noise_cube: Annotated[Any, Option(None, "A cube proportional to the noise.", is_path=True)]
    gain: Annotated[Any, Option(None, "The primary beam by which the cube has been divided.", is_path=True)]
    primary_beam: Annotated[
        Any, Option(None, "The primary beam, if the cube is not yet divided by it.", is_path=True)
    ]
    continuum: Annotated[bool, Option(True, "Remove continuum, baselines, stripes and interference.")]


class RadioOptions(TemplateOptions, NoiseOptions, BeamOptions, total=False):
    """Searches of radio cubes"""

    min_width: Annotated[
        float | None, Option(None, "The narrowest template.", "KM/S", "4 channels, 8 to 34", {"gt": 0})
    ]
    mask_clip: Annotated[float, Option(3.5, "The level down to which masks grow.", "SNR", limits={"ge": 3})]
    continuum_image: Annotated[
        Any,
        Option(None, "The subtracted continuum, for the optical depths of absorption lines.", is_path=True),
    ]
    deblend: Annotated[bool, Option(True, "Split masks into galaxies, and join the parts of one.")]
    positions: Annotated[
        Any, Option(None, "A table of known galaxies, which helps to tell one from two.", is_path=True)
    ]
    networks: Annotated[bool, Option(True, "Use the trained networks.")]
    models: Annotated[Any, Option(None, "A folder from `train`.", shown="the shipped networks", is_path=True)]
