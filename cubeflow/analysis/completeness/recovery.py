"""What a search found of the sources that were added, against their flux, width and size."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import astropy.units as u
import numpy as np
from astropy.stats import binom_conf_interval
from astropy.table import Table

from cubeflow.analysis.completeness.logistic import Logistic
from cubeflow.analysis.completeness.selection import found_area, selection_table
from cubeflow.analysis.scoring.saved_tables import SavedTables
from cubeflow.analysis.scoring.score_tables import ranges, spread
from cubeflow.analysis.scoring.score_text import table_text
from cubeflow.core.drawable import Drawable
from cubeflow.core.errors import CubeflowError
from cubeflow.core.sky_positions import column
from cubeflow.core.spectral_axis import unit_label

PROPERTIES = ("flux", "width", "size")
_BINS = {"flux": 10, "width": 5, "size": 5}
_RESAMPLES = 100


@dataclass(frozen=True, repr=False)
class Completeness(SavedTables, Drawable):
    """The outcome of `inject`. Printing it gives the summary and the tables.

    Attributes
    ----------
    summary : dict
        Counts of sources `injected` and `found`, and `flux_50` and `flux_90`, at which those percentages are
        found, with errors.
    sources : astropy.table.Table
        Each source's true values, whether it was `found` or `merged` with a neighbour, and its
        `measured_flux`, `_width` and `_size`.
    by_flux, by_width, by_size : astropy.table.Table
        For each range: `injected`, `found`, `completeness` and its 68% interval from `lower` to `upper`, and
        for each property the median of measured over true less 1, as `flux_bias` and `flux_bias_err`.
    selection : astropy.table.Table or None
        Of an optical cube: the `completeness` and the `effective_area` by `wavelength` and `flux`.
    depth, area : astropy.table.Table or None
        Of an optical cube: the `noise` of a line's flux by wavelength, and the field's area at each multiple
        of that. `sources` then has the `noise` at each one's place.
    """

    summary: dict[str, Any]
    sources: Table
    by_flux: Table
    by_width: Table
    by_size: Table
    selection: Table | None = None
    depth: Table | None = None
    area: Table | None = None
    prefix: ClassVar[str] = "inject"

    @classmethod
    def of(
        cls, sources: Table, *, depth: Table | None = None, area: Table | None = None, **summary: Any
    ) -> Self:
        """From a table like `sources`, such as a part of it or those of several runs joined.

        Parameters
        ----------
        sources : astropy.table.Table
        depth, area : astropy.table.Table, optional
            Those of an optical result, for a selection function.

        Returns
        -------
        Completeness
        """
        found, flux = np.asarray(sources["found"]), np.log(np.asarray(sources["flux"]))
        rng = np.random.default_rng(0)
        draws = [np.arange(len(flux)), *rng.integers(len(flux), size=(_RESAMPLES, len(flux)))]
        fits = [Logistic.fit(flux[at, None], found[at]) for at in draws]
        summary |= {"injected": len(flux), "found": int(found.sum())}
        for percent in (50, 90):
            levels = np.array([fit.level(percent / 100) for fit in fits])
            known = 0 < found.mean() < 1 and flux.min() <= levels[0] <= flux.max()
            value = float(np.exp(levels[0])) if known else np.nan
            summary |= {f"flux_{percent}": value, f"flux_{percent}_err": value * float(spread(levels[1:])[1])}
        result = cls(summary, sources, *(binned(sources, name, _BINS[name]) for name in PROPERTIES))
        if depth is None or area is None:
            return result
        result = replace(result, depth=depth, area=area)
        return replace(result, selection=selection_table(result.effective_area, sources, depth, area))

    def probability(
        self, flux: Any, width: Any = None, size: Any = None, wavelength: Any = None
    ) -> np.ndarray:
        """The chance that a source is found, from a logistic fit in the logarithms of what is given.

        Parameters
        ----------
        flux, width, size : Quantity or array
            True values, in the units of `sources` if bare.
        wavelength : Quantity or array, optional
            In an optical cube, the line's, in Å if bare. The chance then allows for the sky lines there, and
            is 0 outside the band. Without it, the chance is the mean over the band.

        Returns
        -------
        array
            The mean over the field.
        """
        if wavelength is not None:
            area = self.effective_area(flux, wavelength, width, size)
            return area.value / self._depth_and_area()[1]["area"].sum()
        known, wanted = self._logs(flux, width, size)
        return Logistic.fit(known, np.asarray(self.sources["found"])).chance(wanted)

    def effective_area(self, flux: Any, wavelength: Any, width: Any = None, size: Any = None) -> u.Quantity:
        """The area of an optical field, with each part weighted by the chance of finding a line there.

        Parameters
        ----------
        flux, wavelength, width, size : Quantity or array
            As for `probability`.

        Returns
        -------
        Quantity
            In arcsec². The number of lines found is their density on the sky times this.
        """
        (depth, area), (known, wanted) = self._depth_and_area(), self._logs(flux, width, size)
        known[:, 0] -= np.log(np.asarray(self.sources["noise"]))
        used = np.isfinite(known[:, 0])
        fit = Logistic.fit(known[used], np.asarray(self.sources["found"])[used])

        def chance(noise: np.ndarray) -> np.ndarray:
            return fit.chance(wanted - np.log(noise)[..., None] * np.eye(wanted.shape[-1])[0])

        return found_area(chance, depth, area, wavelength) * u.arcsec**2

    def _depth_and_area(self) -> tuple[Table, Table]:
        if self.depth is None or self.area is None:
            raise CubeflowError("a selection function by wavelength needs `inject` on an optical cube")
        return self.depth, self.area

    def _logs(self, *values: Any) -> tuple[np.ndarray, np.ndarray]:
        """Of those `PROPERTIES` that have values: the sources' own, and the values, along the last axis."""
        given = {name: v for name, v in zip(PROPERTIES, values, strict=True) if v is not None}
        wanted = (u.Quantity(value, self.sources[name].unit).value for name, value in given.items())
        known = np.column_stack([self.sources[name] for name in given])
        return np.log(known), np.log(np.stack(np.broadcast_arrays(*wanted), axis=-1))

    @property
    def has_plot(self) -> bool:
        return True

    def __repr__(self) -> str:
        return "<Completeness: {found} of {injected} sources found>".format(**self.summary)

    def __str__(self) -> str:
        lines = ["{found} of {injected} simulated sources found".format(**self.summary)]
        if "merged" in self.sources.colnames and (merged := self.sources["merged"].sum()):
            lines[0] += f"; {merged} more merged with a neighbour"
        for percent in (50, 90):
            value, error = (self.summary[f"flux_{percent}{end}"] for end in ("", "_err"))
            at = f"at {_rounded(value, 3):g} ± {_rounded(error, 2):g} {unit_label(self.sources['flux'].unit)}"
            lines.append(f"{percent}% complete {at if value > 0 else 'at no flux within the range'}")
        if self.depth is not None and self.area is not None:
            low, high = np.nanpercentile(
                column(self.depth, "noise") / np.ma.median(self.depth["noise"].data), [5, 95]
            )
            lines.append(
                f"Over the band, these fluxes vary by factors of {low:.2f} to {high:.2f}.\n"
                "The table `selection` gives the completeness and the effective area by flux and wavelength"
            )
        for name in PROPERTIES:
            table = getattr(self, f"by_{name}")
            shown = table[table.colnames[:7]]
            for key in dict.fromkeys(("flux", name)):
                pairs = table.iterrows(f"{key}_bias", f"{key}_bias_err")
                shown[f"{key}_bias"] = [
                    f"{bias:+.0%} ± {error:.0%}" if error else "--" for bias, error in pairs
                ]
            lines.append(f"\nBy true {name}\n{table_text(shown, unit_label(self.sources[name].unit))}")
        return "\n".join(lines)


def binned(sources: Table, name: str, most: int) -> Table:
    """Completeness and bias in at most this many ranges of a property, which hold equal numbers."""
    values, found, rows = np.asarray(sources[name]), np.asarray(sources["found"]), []
    edges = np.quantile(values, np.linspace(0, 1, int(np.clip(len(values) // 10, 1, most)) + 1))
    edges = np.array([_rounded(edge, 3) for edge in edges])
    ratios = [
        np.ma.filled(sources[f"measured_{key}"].data / sources[key].data, np.nan) - 1 for key in PROPERTIES
    ]
    for span, at in ranges(values, edges):
        biases = []
        for ratio in ratios:
            median, scatter = spread(known := ratio[at][np.isfinite(ratio[at])])
            biases += [median, np.sqrt(np.pi / 2 / len(known)) * scatter if len(known) > 2 else np.nan]
        interval = binom_conf_interval(found[at].sum(), at.sum(), interval="wilson")
        rows.append(
            (*span, at.sum(), found[at].sum(), found[at].mean(), *interval, np.median(values[at]), *biases)
        )
    names = [f"{name}_min", f"{name}_max", "injected", "found", "completeness", "lower", "upper", name]
    table = Table(rows=rows, names=names + [f"{key}_bias{end}" for key in PROPERTIES for end in ("", "_err")])
    for key in table.colnames[len(names) :]:
        table[key] = np.ma.masked_invalid(table[key].data)
    for key in (*names[:2], name):
        table[key].unit = sources[name].unit
    return table


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")
