import json

import numpy as np
import pytest
import torch
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st

import cubeflow
from cubeflow.radio.networks import runtime as onnx
from cubeflow.radio.networks.interface import COARSE, FEATURES, FINE, KMS_UNIT
from cubeflow.radio.networks.model_files import load_model
from cubeflow.radio.networks.train.architectures import Classifier, Regressor
from cubeflow.radio.networks.train.augment import ANGLE, DX, DY, DZ, FLUX, Batch, jitter, orient
from cubeflow.radio.networks.train.examples import SCALES, label_peaks, telescope_examples
from cubeflow.radio.networks.train.fit import balanced, fit, regression_loss
from cubeflow.radio.networks.train.onnx_weights import load_weights, to_onnx


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    torch.set_num_threads(1)


@pytest.fixture(scope="module")
def example():
    """One bright galaxy's example, whose pictures show its labels."""
    source = {
        "x": 40.4,
        "y": 39.1,
        "z": 100,
        "flux": 900,
        "hi_size": 18,
        "rotation": 130,
        "inclination": 65,
        "pa": 70,
    }
    cube, truth = cubeflow.simulate_cube((200, 80, 80), [source], axis_ratio=1.3, beam_pa=20)
    examples = label_peaks(cube, truth, cubeflow.measure_noise(cube))
    assert examples.real.any()
    at = np.flatnonzero(examples.real)[np.argmax(examples.features[examples.real, FEATURES.index("dimming")])]
    row = examples.real[:at].sum()
    columns = (
        examples.fine[at] / SCALES,
        examples.coarse[row] / SCALES,
        examples.features[at],
        examples.targets[row],
    )
    return Batch(*(torch.tensor(column[None]) for column in columns))


def assert_labels_match(batch):
    for picture, lattice in ((batch.fine, FINE), (batch.coarse, COARSE)):
        weights = np.clip(picture[0, 0].numpy() - 0.5, 0, None).ravel()
        offsets = np.indices(lattice.shape).reshape(3, -1).T - (np.array(lattice.shape) - 1) / 2
        offsets *= [lattice.kms / KMS_UNIT, lattice.beams, lattice.beams]
        np.testing.assert_allclose(np.average(offsets, 0, weights), batch.targets[0, [DZ, DY, DX]], atol=0.3)
        _, dy, dx = np.cov(offsets.T, aweights=weights)[0]
        assert np.cos(np.arctan2(dx, dy) - float(batch.targets[0, ANGLE])) > 0.97


@given(st.booleans(), st.booleans(), st.booleans(), st.booleans())
def test_labels_turn_with_the_pictures(example, flip_z, flip_y, flip_x, swap):
    turned = orient(example, flip_z, flip_y, flip_x, swap)
    assert_labels_match(turned)
    ratio = float(turned.features[0, FEATURES.index("beam_ratio")])
    assert ratio == pytest.approx(2 * np.log(1.3) * (-1 if swap else 1))


@given(st.tuples(*[st.integers(-1, 1)] * 3), st.floats(0.9, 1.3))
def test_labels_move_and_scale_with_the_pictures(example, steps, gain):
    moved = jitter(example, steps, gain)
    assert_labels_match(moved)
    brighter = moved.fine[0, 0].max() / example.fine[0, 0].max()
    assert float(brighter) == pytest.approx(float((moved.targets - example.targets)[0, FLUX].exp()), rel=1e-4)


def test_sampling_evens_out_the_fluxes():
    chances = balanced(np.array([0.0] * 900 + [1.5] * 100))
    assert chances[900:].sum() == pytest.approx(0.25)


def test_the_loss_is_least_at_the_median_and_the_68th_percentile():
    targets = torch.zeros(20_000, 8)
    targets[:, 0] = 2 + 0.5 * torch.randn(20_000, generator=torch.Generator().manual_seed(0))

    def loss(value, error):
        outputs = torch.zeros(len(targets), 50)
        outputs[:, 0], outputs[:, 7] = value, np.log(error)
        outputs.requires_grad_()
        regression_loss(outputs, targets).mean().backward()
        return outputs.grad.sum(0)[[0, 7]].tolist()

    assert loss(2, 0.5) == pytest.approx([0, 0], abs=0.08)
    assert loss(2.2, 0.5)[0] > 1 and loss(2, 0.7)[1] > 0.2


@pytest.mark.parametrize(("kind", "make"), [("classifier", Classifier), ("regressor", Regressor)])
def test_onnx_agrees_with_pytorch(kind, make):
    network, rng = make().eval(), np.random.default_rng(0)
    load_weights(network, load_model(kind))
    shapes = {"fine": (2, *FINE.shape), "coarse": (2, *COARSE.shape), "features": (len(FEATURES),)}
    inputs = {name: rng.standard_normal((70, *shapes[name]), "float32") for name in network.inputs}
    with torch.no_grad():
        expected = network(*map(torch.from_numpy, inputs.values())).numpy()
    for model in (load_model(kind), to_onnx(network, network.inputs)):
        np.testing.assert_allclose(onnx.run(model, inputs), expected, rtol=1e-3, atol=1e-3)
        assert b"site-packages" not in model and b"networks.py" not in model


def test_training_on_the_simulator_learns(tmp_path):
    examples = telescope_examples(7, 3, tmp_path)
    np.testing.assert_array_equal(telescope_examples(7, 3, tmp_path).fine, examples.fine)
    torch.manual_seed(0)
    network = Regressor()
    fit(network, examples, 5_000, 5e-3, False, 0)
    inputs = (
        examples.fine[examples.real] / SCALES,
        examples.coarse / SCALES,
        examples.features[examples.real],
    )
    with torch.no_grad():
        predicted = network(*map(torch.from_numpy, inputs)).numpy()
    assert np.corrcoef(predicted[:, FLUX], examples.targets[:, FLUX])[0, 1] > 0.5


def test_fine_tuning_on_a_cube_and_its_catalogue(cli, tmp_path):
    assert cli("simulate -o sim --shape 300,128,128 --sources 30")[0] == 0
    assert cli("train -o tuned --cube sim/simulated.fits --truth sim/truth.ecsv --samples 768")[0] == 0
    assert (tmp_path / "tuned/regressor.onnx").read_bytes() != load_model("regressor")
    assert "--start shipped" in json.loads((tmp_path / "tuned/classifier.json").read_text())["command"]
    assert (
        cli("find sim/simulated.fits -o a")[0] == cli("find sim/simulated.fits -o b --models tuned")[0] == 0
    )
    shipped, tuned = (Table.read(f"{run}/catalog.ecsv")["flux_net"][:10] for run in "ab")
    assert 0 < np.ma.median(abs(tuned / shipped - 1)) < 0.1
    assert "--overwrite" in cli("train -o tuned")[2]
    assert set(json.loads((tmp_path / "tuned/regressor.json").read_text())["held_out"]) == {"before", "after"}
    (tmp_path / "tuned/classifier.onnx").unlink()
    assert cli("find sim/simulated.fits -o d --models tuned")[0] == 0
    assert "check the units" in cli("train -o c --cube sim/simulated.fits --truth sim --unit mJy/beam")[2]
    assert "both cube and truth" in cli("train -o c --cube sim/simulated.fits")[2]
