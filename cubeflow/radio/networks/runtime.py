"""Run ONNX models, with one single-threaded session for each in a process."""

import os
import threading
from functools import lru_cache
from typing import Any

import numpy as np

_BATCH = 64
_loading = threading.Lock()


def session(model: bytes) -> Any:
    """Sessions do not pickle, so tasks carry the model's bytes."""
    with _loading:
        return _session(model)


@lru_cache(maxsize=4)
def _session(model: bytes) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # Dask supplies the threads
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def run(model: bytes, inputs: dict[str, np.ndarray]) -> np.ndarray:
    """The model's output for every row of the inputs that it asks for."""
    runner = session(model)
    names = [each.name for each in runner.get_inputs()]
    starts = range(0, len(inputs[names[0]]), _BATCH)
    return np.concatenate(
        [runner.run(None, {name: inputs[name][at : at + _BATCH] for name in names})[0] for at in starts]
    )
