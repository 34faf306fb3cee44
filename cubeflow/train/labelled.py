from typing import Any


def cube_examples(cube: Any, truth: Any, **overrides: Any) -> list:
    raise NotImplementedError
