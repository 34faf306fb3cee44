"""How the sampler's kernels are compiled."""

from typing import Any

from cubeflow.core.numerics.jit import compiler


def kernel(function: Any, *fastmath: str) -> Any:
    """Like `jit`, for a function that makes no array and returns none.

    Each step of a chain hands dozens of arrays from one kernel to the next. Numba would count the references
    to each, which takes as long as all the arithmetic, so its runtime is left out.
    """
    compiled = compiler(*fastmath)(function)
    getattr(compiled, "targetoptions", {})["_nrt"] = False  # a plain function if compiling is disabled
    return compiled


def summing_kernel(function: Any) -> Any:
    """Sums may be reordered: a group's arrays, and so the order, are the same for any tiling."""
    return kernel(function, "contract", "reassoc", "nnan")
