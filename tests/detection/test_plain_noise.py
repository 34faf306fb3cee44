"""A cube that is no longer noise plus signal gives the right catalogue or a refusal."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import cubeflow
from cubeflow.detection.plain_noise import check_plain_noise


@pytest.fixture(scope="module")
def searched(galaxy):
    return cubeflow.find(galaxy[0], progress=False)


def sigma(cube):
    return float(cube[:10].std())


SPOILT = {
    "times its mask": lambda cube, mask: cube * mask,
    "inside its mask": lambda cube, mask: cube.where(mask),
    "positive": lambda cube, _: cube.where(cube > 0),
    "above 3σ": lambda cube, _: cube.where(cube > 3 * sigma(cube), 0),
    "above -1σ": lambda cube, _: cube.where(cube > -sigma(cube)),
    "clipped at 0": lambda cube, _: cube.clip(min=0),
    "clipped at -1σ": lambda cube, _: cube.clip(min=-sigma(cube)),
    "below 1σ": lambda cube, _: cube.clip(max=sigma(cube)),
    "below 3σ": lambda cube, _: cube.where(cube < 3 * sigma(cube)),
    "clipped at 4σ": lambda cube, _: cube.clip(max=4 * sigma(cube)),
    "beyond ±0.5σ": lambda cube, _: cube.where(abs(cube) > 0.5 * sigma(cube), 0),
    "shrunk by 1σ": lambda cube, _: cube - cube.clip(-sigma(cube), sigma(cube)),
    "where the denoised is positive": lambda cube, _: cube.where(cubeflow.denoise(cube).values > 0),
    "absolute": lambda cube, _: abs(cube),
    "denoised": lambda cube, _: cubeflow.denoise(cube, levels=1, positive=False).compute(),
    "denoised elsewhere": lambda cube, _: cube.copy(data=cubeflow.denoise(cube).values),
    "denoised, with both signs": lambda cube, _: cube.copy(
        data=cubeflow.denoise(cube, positive=False).values
    ),
}


@pytest.mark.parametrize("edit", SPOILT.values(), ids=SPOILT)
def test_a_spoilt_cube_is_refused(galaxy, searched, edit):
    with pytest.raises(cubeflow.InputError, match="as it was before"):
        cubeflow.find(edit(galaxy[0], searched.mask.values > 0), progress=False)


@pytest.mark.parametrize("margin", [1, 2, 4, 8])
def test_a_mask_with_a_margin_is_refused_or_leaves_enough_noise(galaxy, searched, margin):
    mask = ndimage.binary_dilation(searched.mask.values > 0, iterations=margin)
    try:
        (flux,) = cubeflow.find(galaxy[0] * mask, progress=False).catalog["flux"]
    except cubeflow.InputError:
        return
    assert flux == pytest.approx(galaxy[1]["flux"], rel=0.05)


def test_a_denoised_file_and_a_clipped_measurement_are_refused(galaxy, tmp_path):
    cubeflow.write_fits(cubeflow.denoise(galaxy[0], k=1, positive=False), tmp_path / "denoised.fits")
    for cube in (tmp_path / "denoised.fits", galaxy[0].clip(min=0)):
        with pytest.raises(cubeflow.InputError, match="as it was before"):
            cubeflow.measure(cube, {axis: [galaxy[1][axis]] for axis in "xyz"})


def test_a_cube_that_is_smoothed_along_its_spectra_keeps_its_flux(galaxy):
    smoothed = galaxy[0].copy(data=ndimage.gaussian_filter1d(galaxy[0].values, 3, axis=0))
    assert cubeflow.find(smoothed, progress=False).catalog["flux"][0] == pytest.approx(
        galaxy[1]["flux"], rel=0.1
    )


def test_a_mask_that_the_sample_misses_is_refused():
    cube, _ = cubeflow.simulate_cube((64, 300, 300), [{"x": 20, "y": 20, "z": 30, "flux": 900}])
    bright = ndimage.gaussian_filter((cube := cube.compute()).values, 2) > 1.5 * sigma(cube)
    with pytest.raises(cubeflow.InputError, match="masking"):
        cubeflow.measure_noise(cube * ndimage.binary_dilation(bright, iterations=3))


@pytest.mark.parametrize(
    "then", [lambda cube: cube, lambda cube: 2 * cube[4:, ::-1], lambda cube: cubeflow.rebin(cube, (2, 1, 1))]
)
def test_a_lazily_denoised_cube_gives_the_catalogue_of_its_input(galaxy, then):
    right, found = (
        cubeflow.find(then(cube), progress=False).catalog for cube in (galaxy[0], cubeflow.denoise(galaxy[0]))
    )
    assert len(right) and found["flux"].tolist() == pytest.approx(right["flux"].tolist(), rel=1e-5)


@given(st.integers(0, 2**32 - 1))
def test_noise_with_any_signal_and_any_flags_passes(seed):
    rng = np.random.default_rng(seed)
    data = ndimage.gaussian_filter(rng.normal(size=(48, 40, 40)), rng.uniform(0, [1, 3, 3]))
    data *= rng.lognormal(0, rng.uniform(0, 0.5), (48, 1, 1)) / data.std()
    data += rng.choice([0, 5, 100]) * rng.random((40, 40))  # continuum
    data += rng.choice([0, 3, 50]) * np.exp(-(((np.arange(48) - 24) / 5) ** 2))[:, None, None]  # a cloud
    data = (data + 1000).round() if rng.random() < 0.3 else data
    data[rng.random(48) < rng.uniform(0, 0.5)] = np.nan
    data[:, rng.random((40, 40)) < rng.uniform(0, 0.7)] = rng.choice([0, np.nan, -999])
    data[rng.random(data.shape) < rng.choice([0, 0.05])] = np.nan
    check_plain_noise(cubeflow.open_cube(data))
