"""How wide a line may be."""

from cubeflow.core.geometry import Geometry

_HI_KMS = 650  # the fastest discs
_MILLIMETRE_KMS = 2000  # molecular lines of mergers and starbursts
_MILLIMETRE_HZ = 1e10


def widest_line_kms(geometry: Geometry) -> float:
    """Of the templates for a cube."""
    frequency = geometry.frequency(0)
    return _MILLIMETRE_KMS if frequency > _MILLIMETRE_HZ else _HI_KMS
