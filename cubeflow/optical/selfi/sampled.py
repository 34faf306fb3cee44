"""The result of one stage of the sampler, as tables."""

from dataclasses import dataclass
from typing import Any, Self

import astropy.units as u
import numpy as np
from astropy.table import Table

from cubeflow.core.errors import CubeflowError
from cubeflow.optical.measure.spectra import FWHM_PER_RADIUS
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.selfi.sampler.group_fit import TRACE, Fit
from cubeflow.optical.selfi.sampler.moves import MOVES
from cubeflow.optical.selfi.sampler.summary import OBJECT, PART

AXES_ARCSEC = (0.04, 1.5)
_POINT_PIXELS = 0.2  # in the narrow-field mode, 0.04 arcsec is resolved
_MOST_PIXELS = 50
_GROUP = np.dtype(
    [
        ("stage", "U5"),
        ("iterations", "i4"),
        ("burn_in", "i4"),
        ("converged", "?"),
        ("proposed", "i4", len(MOVES)),
        ("accepted", "i4", len(MOVES)),
    ]
)


@dataclass(frozen=True, repr=False, eq=False)
class Sampled:
    """What `sample_continuum` and `sample_lines` give. Lengths are in pixels and planes, angles in radians.

    Attributes
    ----------
    objects : astropy.table.Table
        As `measure_lines` takes them, with each one's ellipse, `probability` and `group`.
    parts : astropy.table.Table
        The Sérsic ellipses of which each `object`, a row of `objects`, is made.
    groups, chains, samples : astropy.table.Table
        As in `SelfiFit`.
    """

    objects: Table
    parts: Table
    groups: Table
    chains: Table
    samples: Table

    def __repr__(self) -> str:
        return f"<Sampled: {len(self.objects)} objects from {len(self.groups)} chains>"

    @classmethod
    def of(cls, fits: list[Fit], stage: str, noise: OpticalNoise) -> Self:
        """Join the groups' results. Those of the negated cube are left out."""

        def stacked(name: str, dtype: np.dtype) -> tuple[Table, np.ndarray]:
            arrays = [np.zeros(0, dtype), *(getattr(fit, name) for fit in fits)]
            return Table(np.concatenate(arrays)), np.repeat(np.arange(-1, len(fits)), list(map(len, arrays)))

        fits = [fit for fit in fits if not fit.negated]
        objects, objects["group"] = stacked("objects", OBJECT)
        chains, chains["group"] = stacked("trace", TRACE)
        (parts, part_groups), (samples, sample_groups) = stacked("parts", PART), stacked("samples", PART)
        parts["object"] += np.searchsorted(objects["group"], part_groups)
        samples["object"] += np.searchsorted(chains["group"], sample_groups)
        samples.rename_column("object", "state")
        planes = objects["z"] if stage == "lines" else noise.shape[0] // 2
        objects["size"] = observed_size(objects, planes, noise)
        rows = [(stage, fit.moves[0].sum(), fit.burn, fit.converged, *fit.moves) for fit in fits]
        return cls(objects, parts, Table(np.array(rows, _GROUP)), chains, samples)


def observed_size(objects: Any, planes: Any, noise: OpticalNoise) -> np.ndarray:
    """The FWHM in pixels, with the seeing."""
    return np.hypot(noise.moffat(planes)[0], FWHM_PER_RADIUS * np.sqrt(objects["major"] * objects["minor"]))


def axes_in_pixels(axes: Any, noise: OpticalNoise) -> tuple[float, float]:
    """Validate a user's limits on the half-light semi-axes."""
    pixel = noise.sampling.pixel
    if axes is None:
        return min(AXES_ARCSEC[0] / pixel, _POINT_PIXELS), min(AXES_ARCSEC[1] / pixel, _MOST_PIXELS)
    try:
        limits = axes.split(",") if isinstance(axes, str) else axes
        low, high = (u.Quantity(limit, u.arcsec).value / pixel for limit in limits)
    except (TypeError, ValueError):
        low = high = np.nan
    if not 0 < low <= high <= _MOST_PIXELS:
        raise CubeflowError(
            f"axes must be the least and the greatest half-light radius, above 0 and up to "
            f"{_MOST_PIXELS * pixel:.3g} arcsec, not {axes!r}"
        )
    return float(low), float(high)
