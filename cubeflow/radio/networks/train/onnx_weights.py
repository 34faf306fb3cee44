"""Between PyTorch and ONNX."""

import logging
import warnings

import onnx
import torch
from onnx import numpy_helper
from torch import nn

from cubeflow.core.errors import CubeflowError
from cubeflow.radio.networks.interface import FORMAT_VERSION, INPUTS


def to_onnx(network: nn.Module, names: tuple[str, ...]) -> bytes:
    """The network for any batch size, with its weights under their own names."""
    inputs, batch = tuple(torch.zeros(2, *INPUTS[name]) for name in names), torch.export.Dim("peaks")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network.eval(),
            inputs,
            input_names=names,
            output_names=["outputs"],
            dynamic_shapes=[{0: batch}] * len(names),
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    for part in (
        model,
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    ):
        del part.metadata_props[:]  # the exporter records source paths
    onnx.helper.set_model_props(model, {"cubeflow_format": str(FORMAT_VERSION)})
    return bytes(model.SerializeToString())


def load_weights(network: nn.Module, model: bytes) -> None:
    """Set a network's weights from what `to_onnx` gave."""
    stored = {
        each.name: numpy_helper.to_array(each) for each in onnx.load_from_string(model).graph.initializer
    }
    own = network.state_dict()
    if any(name not in stored or stored[name].shape != weights.shape for name, weights in own.items()):
        raise CubeflowError("only networks that cubeflow trained can be fine-tuned")
    network.load_state_dict({name: torch.tensor(stored[name]) for name in own})
