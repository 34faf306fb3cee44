"""Give each row of a catalogue what the sampler knows of it."""

from typing import Any

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.table import Column, Table, vstack
from scipy import spatial

from cubeflow.core.geometry import Geometry
from cubeflow.optical.measure.spectra import extract_spectra
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.selfi.max_test import MaxTest
from cubeflow.optical.selfi.sampled import Sampled
from cubeflow.optical.selfi.sampler.profiles import (
    INDICES,
    draw_ellipse,
    moffat_mixture,
    pixel_grid,
    sersic_mixtures,
)
from cubeflow.optical.selfi.saved_fit import SelfiFit

_STAMP = 6  # seeing discs from a profile's centre to its edge


def describe_objects(
    cube: Any,
    noise: OpticalNoise,
    catalog: Table,
    test: MaxTest,
    white: Sampled,
    lines: Sampled,
    posterior: str,
) -> SelfiFit:
    """`catalog` is what `measure_lines` made of the two stages' objects, without refining their positions.

    A source that both stages saw takes the ellipse of the one in which it is stronger.
    """
    geometry, both = Geometry.of(cube), _joined(white, lines)
    has_line, is_white = ~np.ma.getmaskarray(catalog["z"]), np.asarray(catalog["continuum"])
    (_, in_white), (distance, in_lines) = _nearest(catalog, white), _nearest(catalog, lines)
    in_lines += len(white.objects)
    # A white-light object's own spectrum may show lines that the sampler never proposed.
    has_line &= ~is_white | (distance < noise.moffat(noise.shape[0] // 2)[0])
    pair = np.where([is_white, has_line], [in_white, in_lines], [in_lines, in_white])
    pair = np.where(both.objects["group"][pair] < 0, in_white, pair)  # a frozen object's line has no chain
    chosen = np.where(both.objects["snr"][pair[0]] >= both.objects["snr"][pair[1]], pair[0], pair[1])
    rows, pixel = both.objects[chosen], noise.sampling.pixel
    planes = np.where(chosen < len(white.objects), noise.shape[0] // 2, rows["z"])
    profiles, corners = _profiles(both.parts, chosen, rows, planes, noise)
    directions = np.array([np.cos(rows["angle"]), np.sin(rows["angle"])]) / noise.sampling.sides[::-1, None]
    matrix = geometry.arcsec_per_pixel
    east, north = directions * np.nan if matrix is None else matrix @ directions
    z = np.ma.filled(catalog["z"], np.nan)
    columns = {
        "id": (catalog["id"], None, "In the catalogue"),
        **{axis: (rows[axis], None, "Centre of the ellipse, 0-based pixel") for axis in "xy"},
        **{f"{axis}_err": (rows[f"{axis}_err"], None, "Its scatter in the chain") for axis in "xy"},
        "z": (z, None, "Of the strongest line, 0-based plane"),
        "wavelength": (noise.sampling.at(noise.sampling.wavelength, z), u.AA, "Of the strongest line"),
        **{
            n: (rows[n] * pixel, u.arcsec, "Half-light semi-axis, before the seeing")
            for n in ("major", "minor")
        },
        "pa": (
            np.degrees(np.arctan2(east, north)) % 180,
            u.deg,
            "Of the major axis, from north through east",
        ),
        "angle": (np.degrees(rows["angle"]), u.deg, "Of the major axis, from x toward y"),
        "sersic": (rows["sersic"], None, "Sersic index"),
        "parts": (
            np.bincount(both.parts["object"])[chosen],
            None,
            "Ellipses; the columns give the strongest",
        ),
        "white": (is_white, None, "Whether it was seen in white light"),
        "probability": (np.max(both.objects["probability"].data[pair], 0), None, "Of existing, in the chain"),
        "in_map": (rows["in_map"], None, "Whether the most probable configuration holds it"),
        "group": (rows["group"], None, "Its chain: a row of the groups"),
        **{
            f"{axis}_first": (at, None, "Of its profile's first pixel")
            for axis, at in zip("xy", corners, strict=True)
        },
    }
    objects = Table(
        [
            Column(np.asarray(v), name, unit=unit, description=text)
            for name, (v, unit, text) in columns.items()
        ],
        meta={"PIXEL": pixel},
    )
    spectra = extract_spectra(cube, noise, rows, continuum=True)
    return SelfiFit(
        objects=objects,
        profiles=profiles,
        spectra=spectra["flux"].values,
        spectrum_errors=spectra["error"].values,
        wavelength=noise.sampling.wavelength,
        groups=both.groups,
        chains=both.chains,
        samples=both.samples,
        white=noise.white.astype("float32"),
        maximum=test.maximum,
        argmax=test.argmax,
        proposition=test.proposition.astype("uint8"),
        threshold=test.threshold,
        posterior=posterior,
        header=geometry.wcs.celestial.to_header() if geometry.wcs.has_celestial else fits.Header(),
    )


def _joined(first: Sampled, second: Sampled) -> Sampled:
    """Both stages as one, with the second's row numbers following the first's."""
    links = {"objects": "group", "parts": "object", "groups": None, "chains": "group", "samples": "state"}
    before = {"group": len(first.groups), "object": len(first.objects), "state": len(first.chains)}
    tables = {}
    for name, link in links.items():
        later = getattr(second, name).copy()
        if link:
            later[link] += before[link] * (later[link] >= 0)
        tables[name] = vstack([getattr(first, name), later], "inner", "silent")
    return Sampled(**tables)


def _nearest(catalog: Table, stage: Sampled) -> tuple[np.ndarray, np.ndarray]:
    places, wanted = (
        np.column_stack([np.asarray(t["x"]), np.asarray(t["y"])]) for t in (stage.objects, catalog)
    )
    return spatial.KDTree(places).query(wanted)


def _profiles(
    parts: Table, chosen: np.ndarray, rows: Table, planes: np.ndarray, noise: OpticalNoise
) -> tuple[np.ndarray, np.ndarray]:
    """Each object's parts, summed, and the (x, y) of each image's first pixel."""
    half = round(_STAMP * float(noise.moffat(noise.shape[0] // 2)[0]) / noise.sampling.sides.min())
    side, corners = 2 * half + 1, np.round([rows["x"], rows["y"]]).astype(int) - half
    images, image, grid = (
        np.zeros((len(rows), side**2), "float32"),
        np.empty(side**2, "float32"),
        pixel_grid(side, side),
    )
    spans, records = np.searchsorted(parts["object"], [chosen, chosen + 1]).T, parts.as_array()
    for total, (first, last), (x, y), z in zip(images, spans, corners.T, planes, strict=True):
        psf, own = moffat_mixture(*map(float, noise.moffat(z))), records[first:last]
        # Under the paper's posterior a part has a spectrum, and no one flux.
        for part, share in zip(own, own["flux"] / own["flux"].sum() if len(own) > 1 else [1], strict=True):
            ellipse = (part["x"] - x, part["y"] - y, part["major"], part["minor"], part["angle"])
            sersic = sersic_mixtures()[INDICES.index(part["sersic"])]
            draw_ellipse(image, grid, ellipse, sersic, psf, noise.sampling.aspect)
            # Samples at the centres of pixels that are longer than the seeing do not sum to 1.
            total += share * image / (1 if noise.sampling.aspect == 1 else image.sum())
    return images.reshape(-1, side, side), corners
