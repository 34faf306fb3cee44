"""SoFiA-2's catalogue: its columns, by its definitions and in its units."""

import re
from datetime import UTC, datetime
from email.utils import format_datetime

import astropy.units as u
import numpy as np
from astropy.table import Column, Table

from cubeflow import __version__
from cubeflow.core.catalog import Flag
from cubeflow.core.numerics.filters import FWHM
from cubeflow.core.numerics.moments import image_moments
from cubeflow.core.quantities import C_KMS
from cubeflow.core.sky_positions import column, sky_names
from cubeflow.detection.moment_sums import CHANNELS, FLUX
from cubeflow.exports.catalog_files import ucd_of, write_votable
from cubeflow.radio.measure.disc import ellipse
from cubeflow.radio.products.calibration import Calibration
from cubeflow.radio.products.source_sums import Products

SPEED = u.m / u.s
SPECTRAL = {"FREQ": "freq", "VRAD": "v_rad", "VOPT": "v_opt", "VELO": "v_app"}
BOUNDS = [f"{axis}_{end}" for axis in "xyz" for end in ("min", "max")]
_ELLIPSES = [f"{kind}_{part}" for kind in ("ell", "ell3s") for part in ("maj", "min", "pa")]
# SoFiA's name for a column, and cubeflow's.
_OURS = {"n_pix": "n_voxels", "f_sum": "flux", "err_f_sum": "flux_err", "rel": "reliability", "kin_pa": "pa"}
_OURS |= {f"err_{axis}": f"{axis}_err" for axis in "xyz"} | {"wm50": "w50"}
_OURS |= dict.fromkeys(("v_rad", "v_opt", "v_app"), "velocity")
_OURS |= {name: "ell_pa" if name.endswith("pa") else "ell_major" for name in _ELLIPSES}
_UCDS = {"f_min": "phot.flux.density;stat.min", "f_max": "phot.flux.density;stat.max"}
_UCDS |= {"v_rad": "spect.dopplerVeloc.radio", "v_app": "spect.dopplerVeloc"}


def cubelet_statistics(products: Products, calibration: Calibration) -> dict[str, float]:
    """The columns that SoFiA measures in a mask, in pixels and channels."""
    place, sums, spectrum = products.place, products.sums, products.spectrum[0]
    image = sums[FLUX] / calibration.axis.widths[place.core.slices[0]].mean()
    row = dict(zip(("f_min", "f_max"), products.extremes, strict=True)) | {"rms": products.sigma}
    row["kin_pa"] = np.degrees(np.arctan2(-place.steps[0, 1], place.steps[0, 0])) % 360
    peak = np.add(place.box.start, [spectrum.argmax(), *np.unravel_index(image.argmax(), image.shape)])
    row |= {f"{axis}_peak": at for axis, at in zip("zyx", peak.tolist(), strict=True)}
    weights = np.array([image.clip(0), image > 3 * products.sigma * np.sqrt(sums[CHANNELS])])
    with np.errstate(invalid="ignore", divide="ignore"):
        centres, covariances = image_moments(weights)
        # Both ellipses are about the flux's centre. Their angles count from +y toward -x.
        covariances += np.einsum("ni,nj->nij", *[centres - centres[0]] * 2)
        major, minor, angle = ellipse(covariances[:, ::-1, ::-1] * [[1, -1], [-1, 1]]).values()
        row["wm50"] = _mean_flux_width(spectrum)
    shapes = np.column_stack([2 * major / FWHM, 2 * minor / FWHM, (angle + 90) % 180 - 90])
    return row | dict(zip(_ELLIPSES, np.nan_to_num(shapes).ravel(), strict=True))


def _mean_flux_width(spectrum: np.ndarray) -> float:
    """At half the mean of the channels that hold the middle 90% of the flux (Courtois et al. 2009)."""
    if not (total := spectrum.sum()) > 0:
        return np.nan
    sides = np.pad(spectrum, 1), np.pad(spectrum[::-1], 1)

    def between(curves: list[np.ndarray], level: float) -> float:
        """From where a curve first reaches the level, to where the reversed one does."""
        ends = [(at := np.argmax(c >= level)) - (c[at] - level) / (c[at] - c[at - 1]) for c in curves]
        return len(spectrum) + 1 - sum(ends)

    # A channel's flux has all been counted half a channel beyond its centre.
    window = between([side.cumsum() for side in sides], 0.05 * total) - 1
    return between(list(sides), 0.5 * 0.9 * total / window)


def sofia_catalog(ours: Table, calibration: Calibration | None, statistics: list[dict[str, float]]) -> Table:
    """Widths, fluxes and the spectral position are on the cube's own axis, in SI units."""
    if calibration is None:
        kind = "FREQ" if np.isfinite(column(ours, "freq")).all() else "VOPT"
        centre = column(ours, "freq", u.Hz) if kind == "FREQ" else column(ours, "velocity", SPEED)
        per_kms, unit = (centre / C_KMS, u.Hz) if kind == "FREQ" else (1000 + centre / C_KMS, SPEED)
        voxel_unit, step = None, np.nan
    else:
        geometry, z = calibration.headers.geometry, column(ours, "z")
        kind, unit, voxel_unit = calibration.axis.kind, calibration.axis.unit, geometry.unit
        centre, after, before = (geometry.spectral(z + step) if len(z) else z for step in (0, 0.5, -0.5))
        step = abs(after - before)
        per_kms = step / abs(geometry.channel_kms(z)) if len(z) else z

    def measured(name: str) -> np.ndarray:
        return np.array([row.get(name, np.nan) for row in statistics], float)

    def own(name: str) -> Column:
        name = _OURS.get(name, name)
        return Column(column(ours, name), unit=ours[name].unit if name in ours.colnames else None)

    def flux(name: str) -> Column:
        if (values := own(name)).unit is None or (is_hz := values.unit.is_equivalent(u.Jy * u.Hz)) * (
            unit == u.Hz
        ):
            return values
        factor, old = (C_KMS / column(ours, "freq", u.Hz), u.Hz) if is_hz else (1, u.km / u.s)
        return Column(values.value * factor * per_kms, unit=values.unit / old * unit)

    shared = Flag.SKY_EDGE | Flag.BAND_EDGE | Flag.BLANKS  # the bits that mean the same to SoFiA
    columns = {"name": np.array([str(name) for name in ours["name"]], str), "id": np.array(ours["id"])}
    columns |= {axis: Column(column(ours, axis), unit=u.pix) for axis in "xyz"}
    columns |= {name: Column(np.array(ours[name]), unit=u.pix) for name in BOUNDS}
    columns |= {"n_pix": np.array(ours["n_voxels"])}
    columns |= {name: Column(measured(name), unit=voxel_unit) for name in ("f_min", "f_max")}
    columns |= {"f_sum": flux("f_sum"), "rel": own("rel"), "flag": np.array(ours["flag"]) & int(shared)}
    columns |= {"rms": Column(measured("rms"), unit=voxel_unit)}
    columns |= {name: Column(column(ours, name, u.km / u.s) * per_kms, unit=unit) for name in ("w20", "w50")}
    columns |= {"wm50": Column(measured("wm50") * step, unit=unit)}
    for name in (*_ELLIPSES, "kin_pa"):
        columns[name] = Column(measured(name), unit=u.deg if name.endswith("pa") else u.pix)
    columns |= {f"err_{axis}": Column(column(ours, f"{axis}_err"), unit=u.pix) for axis in "xyz"}
    columns |= {"err_f_sum": flux("err_f_sum")} | {name: own(name) for name in ("snr", *sky_names(ours))}
    columns[SPECTRAL[kind]] = Column(centre, unit=unit)
    if calibration is not None:
        x, y, z = (measured(f"{axis}_peak").astype(int) for axis in "xyz")
        columns |= {f"{axis}_peak": Column(at, unit=u.pix) for axis, at in zip("xyz", (x, y, z), strict=True)}
        if geometry.wcs.has_celestial:
            lon, lat = geometry.wcs.celestial.wcs_pix2world(x, y, 0)
            for name, degrees in zip(sky_names(ours), (lon % 360, lat), strict=True):
                columns[f"{name}_peak"] = Column(degrees, unit=u.deg)
        columns[f"{SPECTRAL[kind]}_peak"] = Column(calibration.axis.values[z], unit=unit)
    return Table(columns, meta=ours.meta)


def sofia_votable(catalog: Table) -> bytes:
    """With the parameters, and the spelling of gaps, that SoFiAX expects."""

    def ucd(name: str) -> str | None:
        name, is_peak = name.removesuffix("_peak"), name.endswith("_peak")
        found = _UCDS.get(name) or ucd_of(_OURS.get(name, name))
        return found.removesuffix(";meta.main") if found and is_peak else found

    now = datetime.now(UTC)  # strftime would name the day and the month in the user's language
    parameters = {
        "Time": f"{format_datetime(now)[:16]}, {now:%H:%M:%S}",
        "Creator": f"cubeflow {__version__}",
    }
    return re.sub(
        b"<TD/>|<TD>NaN</TD>", b"<TD>nan</TD>", write_votable({"catalog": catalog}, ucd, parameters)
    )
