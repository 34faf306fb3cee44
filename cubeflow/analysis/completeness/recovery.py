"""What a search found of the sources that were added, against their flux, width and size."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import astropy.units as u
import numpy as np
from astropy.stats import binom_conf_interval
from astropy.table import Table
from scipy import special

from cubeflow.analysis.scoring.saved_tables import SavedTables
from cubeflow.analysis.scoring.score_tables import ranges, spread
from cubeflow.analysis.scoring.score_text import table_text
from cubeflow.core.drawable import Drawable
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
    """

    summary: dict[str, Any]
    sources: Table
    by_flux: Table
    by_width: Table
    by_size: Table
    prefix: ClassVar[str] = "inject"

    @classmethod
    def of(cls, sources: Table, **summary: Any) -> Self:
        """From a table like `sources`, such as a part of it or those of several runs joined."""
        found, flux = np.asarray(sources["found"]), np.log(np.asarray(sources["flux"]))
        rng = np.random.default_rng(0)
        draws = [np.arange(len(flux)), *rng.integers(len(flux), size=(_RESAMPLES, len(flux)))]
        fits = [_Logistic.fit(flux[at, None], found[at]) for at in draws]
        summary |= {"injected": len(flux), "found": int(found.sum())}
        for percent in (50, 90):
            levels = np.array([fit.level(percent / 100) for fit in fits])
            known = 0 < found.mean() < 1 and flux.min() <= levels[0] <= flux.max()
            value = float(np.exp(levels[0])) if known else np.nan
            summary |= {f"flux_{percent}": value, f"flux_{percent}_err": value * float(spread(levels[1:])[1])}
        return cls(summary, sources, *(binned(sources, name, _BINS[name]) for name in PROPERTIES))

    def probability(self, flux: Any, width: Any = None, size: Any = None) -> np.ndarray:
        """The chance that a source is found, from a logistic fit in the logarithms of what is given.

        Parameters
        ----------
        flux, width, size : Quantity or array
            True values, in the units of `sources` if bare.
        """
        given = {name: v for name, v in zip(PROPERTIES, (flux, width, size), strict=True) if v is not None}
        known = np.log(np.column_stack([self.sources[name] for name in given]))
        wanted = (u.Quantity(value, self.sources[name].unit).value for name, value in given.items())
        fit = _Logistic.fit(known, np.asarray(self.sources["found"]))
        return fit.chance(np.log(np.stack(np.broadcast_arrays(*wanted), axis=-1)))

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


@dataclass(frozen=True)
class _Logistic:
    centre: np.ndarray
    terms: np.ndarray  # the log odds at the centre, then their slopes

    @classmethod
    def fit(cls, values: np.ndarray, found: np.ndarray) -> Self:
        """By Newton's method. A weak prior on the terms keeps them finite when the step is sharp."""
        centre = values.mean(0)
        design, terms = np.c_[np.ones(len(values)), values - centre], np.zeros(len(centre) + 1)
        for _ in range(25):
            chance = special.expit(design @ terms)
            curvature = design.T * chance * (1 - chance) @ design + 0.01 * np.eye(len(terms))
            terms += (step := np.linalg.solve(curvature, design.T @ (found - chance) - 0.01 * terms))
            if abs(step).max() < 1e-6:
                break
        return cls(centre, terms)

    def chance(self, values: np.ndarray) -> np.ndarray:
        return special.expit(self.terms[0] + (values - self.centre) @ self.terms[1:])

    def level(self, chance: float) -> float:
        """Where a fit in one variable rises through this chance."""
        rises = self.terms[1] > 0
        return self.centre[0] + (special.logit(chance) - self.terms[0]) / self.terms[1] if rises else np.nan
