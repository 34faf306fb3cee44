"""Model files: the shipped ones, or a user's."""

import json
import os
from importlib import resources
from typing import Any

import numpy as np

from cubeflow.core.errors import CubeflowError
from cubeflow.io.storage.location import Location
from cubeflow.radio.networks import runtime as onnx
from cubeflow.radio.networks.interface import FORMAT_VERSION, INPUTS, OUTPUTS

Models = str | os.PathLike[str] | None
_MOST_BYTES = 2**31  # of a protocol buffer


def shipped_card(kind: str) -> dict[str, Any]:
    """How the shipped `classifier` or `regressor` was trained."""
    return json.loads(resources.files("cubeflow.radio.networks").joinpath(f"{kind}.json").read_bytes())


def load_model(kind: str, folder: Models = None) -> bytes:
    """`classifier` or `regressor`, from a folder that `train` wrote; or else the shipped one."""
    if folder is None:
        return resources.files("cubeflow.radio.networks").joinpath(f"{kind}.onnx").read_bytes()
    path = Location(folder) / f"{kind}.onnx"
    try:
        if not path.exists() and any((Location(folder) / f"{other}.onnx").exists() for other in OUTPUTS):
            return load_model(kind)  # only the other one was trained
        if (path.info() or {}).get("size", 0) > _MOST_BYTES:
            raise CubeflowError(f"{path}: not an ONNX model, which is 2 GiB at most")
        model = path.read_bytes()
    except OSError as error:
        raise CubeflowError(f"{path}: {error.strerror}; models takes the folder that train wrote") from None
    try:
        version = onnx.session(model).get_modelmeta().custom_metadata_map.get("cubeflow_format", "1")
        if version != str(FORMAT_VERSION):
            raise CubeflowError(f"{path}: the model has format version {version}: upgrade cubeflow")
        outputs = onnx.run(model, {name: np.zeros((2, *shape), "float32") for name, shape in INPUTS.items()})
    except CubeflowError:
        raise
    except KeyError as error:
        raise CubeflowError(
            f"{path}: the model takes {error}, and cubeflow's cutouts are {list(INPUTS)}"
        ) from None
    except Exception as error:  # onnxruntime's errors share no base class
        cause = str(error).partition("\n")[0].rpartition(" : ")[2]
        raise CubeflowError(f"{path}: not an ONNX model that takes cubeflow's cutouts ({cause})") from None
    if outputs.shape != (2, OUTPUTS[kind]):
        raise CubeflowError(
            f"{path}: a {kind} gives {OUTPUTS[kind]} values for a peak, and this {outputs.shape[1:]}"
        )
    if outputs.dtype.kind != "f" or not np.isfinite(outputs).all():
        raise CubeflowError(f"{path}: the model does not give finite numbers: its weights may be damaged")
    return model
