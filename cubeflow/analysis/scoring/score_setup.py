"""What a score is taken from: two catalogues, and the telescope that sets their tolerances."""

import logging
from dataclasses import dataclass
from typing import Any, Self

import astropy.units as u
import numpy as np
from astropy.table import Table

from cubeflow.core.errors import CubeflowError
from cubeflow.core.quantities import C_KMS, frequency_hz, positive
from cubeflow.io.tables.challenge import Sources, is_submission, load, sources_of

_log = logging.getLogger(__name__)
_SDC2_META = {"beam_arcsec": 7.0, "rest_hz": 1.420405752e9}
_SDC2_BAND_HZ = (950e6, 1150e6)


@dataclass(frozen=True)
class Comparison:
    """A catalogue and its truth, with the beam, the rest frequency and the band that is scored."""

    found: Sources
    true: Sources
    beam_arcsec: float
    rest_hz: float
    band_hz: tuple[float, float]

    @classmethod
    def of(
        cls,
        catalog: Any,
        truth: Any,
        beam: Any,
        rest_frequency: Any,
        band: Any,
        true_table: Table | None = None,
    ) -> Self:
        """Read both. An option comes before the catalogue's `meta`, and that before the challenge's value."""
        table, found = _read(catalog, "catalog")
        known = {key: table.meta[key] for key in _SDC2_META if table.meta.get(key) is not None}
        if beam is not None:
            known["beam_arcsec"] = beam
        if rest_frequency is not None:
            known["rest_hz"] = rest_frequency
        if is_submission(table):
            band = _SDC2_BAND_HZ if band is None and not known else band
            known = _SDC2_META | known
        options = {"beam_arcsec": "--beam ARCSEC", "rest_hz": "--rest-frequency FREQ"}
        if missing := [key for key in options if key not in known]:
            raise CubeflowError(
                f"the catalogue does not record {' or '.join(missing)}: "
                f"give {' and '.join(options[key] for key in missing)}"
            ).about(catalog)
        given = cls(
            found,
            _read(truth, "truth", true_table)[1],
            positive(known["beam_arcsec"], u.arcsec, "beam"),
            frequency_hz(known["rest_hz"], "rest_frequency"),
            _band(band),
        )
        if outside := np.count_nonzero(~given.in_band(given.true)):
            low, high = (edge / 1e6 for edge in given.band_hz)
            text = f"{outside} of {len(given.true['ra'])} true sources lie outside {low:g} to {high:g} MHz"
            if outside == len(given.true["ra"]):
                raise CubeflowError(f"{text}: give this telescope's --beam, or its --band").about(truth)
            _log.warning("%s, and are left out; --band changes that", text)
        return given

    def in_band(self, sources: Sources) -> np.ndarray:
        """Which of these sources can be matched."""
        return (sources["freq"] > self.band_hz[0]) & (sources["freq"] < self.band_hz[1])

    def extents(self, sources: Sources) -> tuple[np.ndarray, np.ndarray]:
        """The size after the beam in arcsec, and the line width in Hz as the challenge converts it."""
        width = np.maximum(sources["w20"], 0) / C_KMS * sources["freq"] ** 2 / self.rest_hz
        return np.hypot(sources["hi_size"], self.beam_arcsec), width


def _read(source: Any, role: str, table: Table | None = None) -> tuple[Table, Sources]:
    table = load(source) if table is None else table
    try:
        return table, sources_of(table, is_truth=role == "truth")
    except CubeflowError as error:
        raise error.about(role if source is table else source) from None


def _band(band: Any) -> tuple[float, float]:
    if band is None:
        return 0, np.inf
    edges = [frequency_hz(edge, "band") for edge in listed(band)]
    if len(edges) != 2 or edges[0] >= edges[1]:
        raise CubeflowError(f"band must be two rising frequencies, as in 950MHz,1150MHz, not {band!r}")
    return edges[0], edges[1]


def listed(values: Any) -> list[Any]:
    """The items of a sequence or of text with commas; anything else is one item."""
    if isinstance(values, str):
        return values.split(",")
    return list(values) if np.iterable(values) else [values]
