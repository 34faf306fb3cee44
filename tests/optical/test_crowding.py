"""Optical lines among other light: their own blends, stars, and what is left of the sky."""

import numpy as np
import pytest

import cubeflow
from cubeflow.optical.psf.moffat import moffat


def search(shape, sources, **options):
    cube, truth = cubeflow.simulate_field(shape, sources, **options)
    return cubeflow.find(cube.compute(), progress=False), truth


@pytest.mark.parametrize(("dispersion", "flux"), [(300, 3e4), (450, 3e4), (450, 2e3)])
def test_broad_halpha_keeps_its_redshift_and_leaves_nii_its_flux(dispersion, flux):
    galaxy = {"kind": "galaxy", "x": 12, "y": 12, "redshift": 0.1, "size": 0.15, "rotation": 0, "balmer": 2}
    galaxy |= {"flux": flux, "dispersion": dispersion, "metallicity": 1, "magnitude": 23, "temperature": 4500}
    result, truth = search((700, 24, 24), [galaxy], start=6800, edge=0, sky_lines=0)
    (source,) = result.catalog
    assert source["redshift"] == pytest.approx(0.1, abs=3e-4)
    for name in ("Halpha", "[NII]6583"):
        (found,), (true,) = (table["flux"][table["name"] == name] for table in (result.lines, truth))
        assert found == pytest.approx(true, rel=0.2)


def test_broad_lyman_alpha_is_not_taken_for_a_blend():
    emitter = {"kind": "lya", "x": 12, "y": 12, "z": 200, "flux": 2e4, "dispersion": 350, "skew": 5}
    (line,) = search((500, 24, 24), [emitter], start=6900, edge=0, sky_lines=0)[0].lines
    assert line["name"] in ("Lyalpha", "")


@pytest.mark.parametrize("temperature", [3300, 5800])
def test_lines_beside_a_bright_star_are_found_with_their_flux(temperature):
    star = {"kind": "star", "x": 22, "y": 22, "magnitude": 18.5, "temperature": temperature}
    places = [(25, 22, 4000), (22, 18, 2000), (16, 22, 700)]
    lines = [{"x": x, "y": y, "z": 150 + 190 * n, "flux": flux} for n, (x, y, flux) in enumerate(places)]
    result, truth = search((700, 44, 44), [star, *lines], start=6100, edge=0, sky_lines=0)
    result.lines.sort("z")
    assert list(result.lines["z"]) == pytest.approx(list(truth["z"]), abs=1)
    assert list(result.lines["flux"]) == pytest.approx(list(truth["flux"]), rel=0.2)


def test_sky_patterns_leave_no_trace_between_the_sky_lines():
    options = {"start": 7650, "seed": 5, "edge": 0, "blanks": False}
    cubes = [
        cubeflow.simulate_field((600, 56, 64), 0, stripes=level, smooth_residuals=level, **options)[
            0
        ].compute()
        for level in (0, 0.6)
    ]
    clean, poor = map(cubeflow.measure_noise, cubes)
    dark = clean.strength < np.quantile(clean.strength, 0.3)
    first, second = (
        cubeflow.matched_filter(*pair, width=400).values[dark]
        for pair in zip(cubes, (clean, poor), strict=True)
    )
    assert np.std((second - first).mean(0)) < 0.12
    assert np.std((poor.white - clean.white) / clean.white_error) < 0.5


def test_a_break_in_a_continuum_is_no_line():
    cube, _ = cubeflow.simulate_field((600, 24, 24), 0, edge=0, sky_lines=0)
    z, y, x = np.ogrid[:600, :24, :24]
    light = np.where(z > 280, 42, 8) * moffat((y - 12) ** 2 + (x - 12) ** 2, 3.5, 2.8)
    assert not len(cubeflow.find(cube.compute() + light, progress=False).lines)
