"""Give listed sources the redshifts that a user has decided on."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from astropy.table import Table
from scipy import special

from cubeflow.core.catalog import as_columns, build_table
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.line_list import air_to_vacuum
from cubeflow.core.quantities import C_KMS
from cubeflow.core.sky_positions import column
from cubeflow.optical.cleaning.star_subtraction import without_stars
from cubeflow.optical.matched.line_bank import Scatter
from cubeflow.optical.measure.columns import LINE_COLUMNS
from cubeflow.optical.measure.crowd import crowd_extraction
from cubeflow.optical.measure.host_columns import equivalent_width
from cubeflow.optical.measure.photometry import measure_emitters
from cubeflow.optical.measure.spectra import spectra_of
from cubeflow.optical.measure.spectrum_fit import FEWEST_PLANES, fit_spectrum, weighted
from cubeflow.optical.measure.tables import flux_scales, line_rows
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.redshift.classify import SAME_KMS
from cubeflow.optical.redshift.emitters import Emitter, Line
from cubeflow.optical.redshift.evidence import MEASURABLE
from cubeflow.optical.redshift.host import Host
from cubeflow.optical.redshift.identify import Identifier
from cubeflow.optical.redshift.prior import USUAL, Prior

_STRONGEST = {"line": "name"} | {
    name + end: name + end for name in ("z", "wavelength", "flux") for end in ("", "_err")
}


def with_redshift(
    cube: xr.DataArray | None,
    noise: OpticalNoise | None,
    catalog: Table,
    lines: Table,
    redshifts: Mapping[int, float],
    prior: Prior = USUAL,
) -> tuple[Table, Table]:
    """Copies of a search's tables in which some sources, by `id`, have these redshifts, or none for NaN.

    Their lines are named again, and those that only the former redshift vouched for are dropped. With the
    cube and its noise, the lines are also measured again, and fainter ones are sought. A resolved source
    keeps the fluxes of its mask.
    """
    catalog, lines = Table(catalog, masked=True), Table(lines, masked=True)
    for table, name in ((catalog, "line"), (catalog, "kind"), (lines, "name")):
        if name in table.colnames:  # the new text may be longer
            table[name] = table[name].astype(f"U{max(map(len, prior.names))}").filled("")
    rows = {number: at for at, number in enumerate(catalog["id"].tolist())}
    for number, redshift in redshifts.items():
        if number not in rows:
            raise CubeflowError(f"no source has the id {number!r}")
        if not (-0.01 < redshift < 30 or np.isnan(redshift)):
            raise CubeflowError(f"source {number} cannot have a redshift of {redshift:g}")
        lines = _renamed(lines, number, redshift, prior)
    kinds: dict[int, str] = {}
    parts = np.nan_to_num(column(catalog, "n_parts"))
    again = {rows[n]: z for n, z in redshifts.items() if np.isfinite(z) and not parts[rows[n]]}
    if cube is not None and noise is not None and again:
        found, kinds = _measured(cube, Identifier(without_stars(cube, noise), prior), catalog, lines, again)
        lines = _replaced(lines, found)
    for number, redshift in redshifts.items():
        _describe(catalog, rows[number], lines[lines["source"] == number], redshift, kinds.get(number))
    return catalog, lines


def _renamed(lines: Table, number: int, redshift: float, prior: Prior) -> Table:
    """Each line of a source takes the name of the usually strongest line that may lie there."""
    wavelength, lost = column(lines, "wavelength"), []
    vacuum = air_to_vacuum(wavelength) if lines.meta.get("medium") == "air" else wavelength
    strength = np.log(prior.ratios.max(0))
    for at in np.flatnonzero(lines["source"] == number):
        apart = C_KMS * abs(np.log(vacuum[at] / prior.rests / (1 + redshift)))
        reach = np.fmax(SAME_KMS["galaxy"], C_KMS * column(lines, "fwhm")[at] / wavelength[at] / 2)
        apart = (
            np.where(prior.among("Lyalpha"), apart / 2, apart) / reach
        )  # it lies off the galaxy's velocity
        odds = np.where(
            apart < np.where(prior.among(prior.leaders), 1, 0.4), strength - (3 * apart) ** 2, -np.inf
        )
        name = prior.names[int(odds.argmax())] if np.isfinite(odds.max()) else ""
        lost += [at] * bool(lines["guided"][at] and name != lines["name"][at])
        lines["name"][at] = name
    return lines[~np.isin(np.arange(len(lines)), lost)]


def _measured(
    cube: xr.DataArray, identifier: Identifier, catalog: Table, lines: Table, redshifts: dict[int, float]
) -> tuple[list[dict], dict[int, str]]:
    """The named lines of these rows of the catalogue, by the search's own photometry; and their kinds."""
    noise, rows, kinds = identifier.noise, list(redshifts), {}
    x, y, size = (column(catalog, name) for name in ("x", "y", "size"))
    size = np.fmax(size / noise.sampling.pixel, noise.moffat(noise.shape[0] // 2)[0])
    # Those that white light shows are the neighbours whose light blends with theirs.
    used = [*rows, *np.setdiff1d(np.flatnonzero(catalog["continuum"]), rows)]
    sites, scatter = {"x": x[used], "y": y[used], "size": size[used]}, Scatter.of(noise)
    (spectra,) = spectra_of(cube, noise, crowd_extraction(noise, scatter, sites)._replace(only=len(rows)))
    emitters, hosts = [], []
    for row, flux, error in zip(rows, spectra.flux.values, spectra.error.values, strict=True):
        number, spectrum = int(catalog["id"][row]), weighted(noise, flux, error)
        if np.count_nonzero(spectrum[1]) < FEWEST_PLANES:
            continue
        fit, known = fit_spectrum(identifier, *spectrum, redshifts[row]), lines[lines["source"] == number]
        kinds[number], found = fit.kind, []
        for line, shape in zip(fit.lines, fit.fits, strict=True):
            blind = known[(known["name"] == line["name"]) & ~known["guided"]]
            # A line that is usually weak needs more than a chance 3σ.
            real = special.ndtr(line["snr"] - MEASURABLE - 1.5 * (not line["expected"]))
            real, snr = max([real, *blind["reliability"]]), max([line["snr"], *blind["snr"]])
            if line["name"] and real >= 0.5:
                found.append(Line(line["name"], shape, snr, special.logit(real), not len(blind)))
        if found:
            emitters.append(Emitter(number, x[row], y[row], size[row], found, host=0))
            hosts.append(Host.at(identifier, *spectrum, redshifts[row]))
    measured = measure_emitters(cube, noise, scatter, emitters, [host.spectrum for host in hosts], False)
    scales = flux_scales(Geometry.of(cube), noise.sampling)
    return [
        row | equivalent_width(row, host, noise) | {"source": emitter.peak}
        for emitter, host, each in zip(emitters, hosts, measured, strict=True)
        for row in line_rows(emitter, each, noise, scales)
    ], kinds


def _replaced(lines: Table, found: list[dict]) -> Table:
    """With new rows in place of those of the same source and name, and in the table's own order."""
    new, keys = build_table(as_columns(found, LINE_COLUMNS), LINE_COLUMNS, {}), ("source", "name")
    replaced = set(new.iterrows(*keys))
    kept = lines[np.array([key not in replaced for key in lines.iterrows(*keys)], bool)]
    for row in new:
        kept.add_row({name: row[name] for name in new.colnames if name in kept.colnames})
    return kept[np.lexsort((-column(kept, "significance"), kept["source"]))]


def _describe(catalog: Table, at: int, lines: Table, redshift: float, kind: str | None) -> None:
    """Make a row of the catalogue agree with its redshift and its lines."""
    values: dict[str, Any] = dict.fromkeys(
        ["redshift_err", "redshift_probability", *_STRONGEST, "snr"], np.nan
    )
    values |= {"redshift": redshift, "line": "", "n_lines": len(lines)}
    if len(lines):
        first = lines[np.lexsort((column(lines, "snr"), ~np.asarray(lines["guided"])))[-1]]
        values |= {name: first[key] for name, key in (_STRONGEST | {"snr": "snr"}).items()}
    was = catalog["kind"][at] if "kind" in catalog.colnames else ""
    is_near = abs(redshift) < SAME_KMS["star"] / C_KMS
    usual = was if (was == "star") == is_near and was else "" if is_near or np.isnan(redshift) else "galaxy"
    for name, value in (values | {"kind": kind or usual}).items():
        if name in catalog.colnames:
            catalog[name][at] = np.ma.masked if isinstance(value, float) and np.isnan(value) else value
