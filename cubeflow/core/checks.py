"""Checks of a user's arguments."""

from typing import Any

import numpy as np

from cubeflow.core.errors import SettingError


def check_count(value: Any, name: str, least: int, most: int) -> None:
    """Refuse anything but an integer in this range."""
    if not isinstance(value, int | np.integer) or not least <= value <= most:
        raise SettingError(f"{name} must be an integer from {least} to {most:,}, not {value!r}")
