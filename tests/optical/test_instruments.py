"""Each instrument's files, laid out as its pipeline writes them."""

import astropy.units as u
import numpy as np
import pytest
from astropy.io import fits

import cubeflow
from cubeflow.core.geometry import Geometry
from cubeflow.optical.noise.model import Sampling

SHAPE = (20, 6, 7)
KCWI = {"INSTRUME": "KCWI", "BGRATNAM": "BM", "RGRATNAM": "RH2"}


def write(path, primary, first=5000.0, step=1.0, unit="", **layers):
    axes = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CTYPE3": "WAVE", "CUNIT3": "Angstrom", "BUNIT": unit}
    axes |= {"CDELT1": -1e-4, "CDELT2": 1e-4, "CDELT3": step, "CRVAL3": first, "CRPIX3": 1}
    hdus = [fits.PrimaryHDU(), fits.ImageHDU(np.ones(SHAPE, "f4"), fits.Header(axes), "SCI")]
    hdus[0].header.update(primary)
    fits.HDUList(hdus + [fits.ImageHDU(data, name=name) for name, data in layers.items()]).writeto(path)
    return path


def flags(*values):
    marked = np.zeros(SHAPE, "i4")
    marked[0, 0, : len(values)] = values
    return marked


@pytest.mark.parametrize(
    ("name", "errors", "extension", "values", "bad"),
    [
        ("KCWI", "UNCERT", "FLAGS", (2, 4, 8, 50, 128), [0, 0, 1, 1, 1]),
        ("MaNGA", "IVAR", "MASK", (8, 2, 1, 1026), [0, 0, 1, 1]),
        ("NIRSPEC", "ERR", "DQ", (4, 1, 512, 513), [0, 1, 1, 1]),
        ("OTHER", "ERR", "DQ", (4, 0), [1, 0]),
    ],
)
def test_only_bad_bits_blank_a_voxel(tmp_path, name, errors, extension, values, bad):
    layers = {errors: np.full(SHAPE, 2, "f4"), extension: flags(*values)}
    cube = cubeflow.open_cube(write(tmp_path / "cube.fits", {"INSTRUME": name}, **layers))
    assert np.isnan(cube.values[0, 0, : len(bad)]).tolist() == list(map(bool, bad))
    assert float(cube.variance[1, 1, 1]) == pytest.approx(0.5 if errors == "IVAR" else 4)


@pytest.mark.parametrize(
    ("primary", "unit"), [({"INSTRUME": "KCWI"}, "1e+16 erg / (Angstrom s cm2)"), ({"CALIFAID": 1}, "")]
)
def test_a_pipelines_unit_is_read_as_it_is_meant(tmp_path, primary, unit):
    path = write(tmp_path / "cube.fits", primary, unit=unit)
    assert cubeflow.open_cube(path).cubeflow.unit == u.Unit("1e-16 erg / (Angstrom s cm2)")
    assert cubeflow.open_cube(path, unit="Jy").cubeflow.unit == u.Jy
    assert "pipeline means it" in cubeflow.describe(path)


@pytest.mark.parametrize(
    ("primary", "first", "power"),
    [
        (KCWI | {"CAMERA": "BLUE", "IFUNAM": "Medium"}, 4500, 5000),
        (KCWI | {"CAMERA": "RED", "IFUNAM": "Large"}, 7000, 4600),
        ({"INSTRUME": "NIRSPEC", "GRATING": "G395H"}, 39500, 2700),
        ({"INSTRUME": "NIRSPEC", "GRATING": "PRISM"}, 30000, 100),
        ({"INSTRUME": "MIRI"}, 200000, 4603 - 128 * 20),
        ({"INSTRUME": "KMOS", "HIERARCH ESO INS GRAT1 ID": "HK"}, 19600, 2000),
        ({"INSTRUME": "AAOMEGA-SAMI", "GRATID": "1000R"}, 6850, 4260),
        ({"INSTRUME": "MUSE"}, 9300, 3600),
    ],
)  # fmt: skip
def test_resolving_power(tmp_path, primary, first, power):
    sampling = Sampling.of(
        Geometry.of(cubeflow.open_cube(write(tmp_path / "cube.fits", primary, first, 0.25)))
    )
    assert first / sampling.lsf[0] == pytest.approx(power, rel=0.03)


def test_psf_of_the_table_and_of_cards(tmp_path):
    def fwhm(name, primary, first, at, **options):
        cube = cubeflow.open_cube(write(tmp_path / name, primary, first), **options)
        return Geometry.of(cube).seeing.fwhm(at)

    microns = np.array([18, 25])
    assert fwhm("a", {"INSTRUME": "MIRI"}, 2e5, 1e4 * microns) == pytest.approx(0.033 * microns + 0.106, 0.01)
    blue, middle, red = fwhm("b", {"INSTRUME": "MIRI"}, 2e5, [1.8e5, 2e5, 2.2e5], seeing=0.9)
    assert blue < middle == pytest.approx(0.9, 0.01) and red > middle
    assert fwhm("c", {"INSTRUME": "MaNGA", "GFWHM": 2.7, "RFWHM": 2.5}, 5000, 6230) == pytest.approx(2.5)
    assert fwhm("d", {"INSTRUME": "AAOMEGA-SAMI", "PSFFWHM": 1.7}, 7000, 7010) == pytest.approx(1.7, 0.01)


@pytest.mark.parametrize(
    "lsf", [3, "3", "0.3 nm", 3 * u.AA, "R=2000", "r 2000", "149.9 km/s", 149.9 * u.km / u.s,
            "5000:2,7000:4", " 7000: 4; 0.5um: 2, ", {5000: 2, 0.7 * u.um: 4}],
)  # fmt: skip
def test_a_users_line_spread_and_psf_are_kept_in_a_copy(tmp_path, lsf):
    path = write(tmp_path / "cube.fits", {"INSTRUME": "MUSE"}, 6000)
    cubeflow.write_fits(
        cubeflow.open_cube(path, lsf=lsf, seeing="5000:0.9,9000:0.7")[2:], tmp_path / "copy.fits"
    )
    geometry = Geometry.of(cubeflow.open_cube(tmp_path / "copy.fits"))
    assert geometry.lsf.at(6000) == pytest.approx(3, 1e-3)
    assert geometry.seeing.fwhm([5000, 7000]) == pytest.approx([0.9, 0.8])


@pytest.mark.parametrize("lsf", [0, "wide", "R=", "5000:2,5000:3", "0.5:2,0.7:3", "5000:2,7000", {}, "2 kg"])
def test_a_bad_line_spread_is_refused(tmp_path, lsf):
    with pytest.raises(cubeflow.CubeflowError, match=r"lsf|resolving power"):
        cubeflow.open_cube(write(tmp_path / "cube.fits", {}), lsf=lsf)
