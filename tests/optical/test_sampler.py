"""The sampler against its prior, enumeration, and dense linear algebra."""

import itertools

import numpy as np
import pytest
from scipy import signal, special, stats

from cubeflow.optical.selfi.sampler import posterior as likelihood
from cubeflow.optical.selfi.sampler import profiles
from cubeflow.optical.selfi.sampler.chain import Schedule, sample
from cubeflow.optical.selfi.sampler.moves import MOVES
from cubeflow.optical.selfi.sampler.scene import MARKS, QUANTILES, SCALE, make_prior, make_scene, make_state

PSF = profiles.moffat_mixture(2.5, 2.8)
TABLES = {
    "major": 0.3 + 1.2 * QUANTILES,
    "ratio": 0.4 + 0.6 * QUANTILES,
    "sigma": 0.8 + QUANTILES,
    "skew": 0.4 * QUANTILES,
    "scale": 2 + 6 * QUANTILES,
}


def endless(iterations, thin=10):
    return Schedule(iterations, iterations, thin=thin)


def any_prior(shape, log_count=(0, 0, 0, 0), overlap=2, **tables):
    return make_prior(np.ones(shape), np.ones(shape), log_count, overlap, **TABLES | tables)


def placed(scene, prior, marks):
    """The state with these objects, and their images times lines, weighted and of unit norm."""
    state, slots = make_state(scene, len(marks)), np.arange(len(marks))
    state.marks[:], state.lines[:] = marks, scene.free
    for slot in slots:
        likelihood.place(scene, prior, state, slot, slots[:slot], -1)
    atoms = state.images[:, None] * state.lines[:, : len(scene.weights), None] * np.sqrt(scene.weights)
    atoms = atoms.reshape(len(marks), -1)
    return state, (atoms / np.linalg.norm(atoms, axis=1, keepdims=True)).T


def log_likelihood(scene, prior, state, n):
    fit = scene.sums.copy()
    return likelihood.explain(scene, prior, state, np.arange(n), fit) - likelihood.misfit(fit, state.noise)


def three_objects(rng, z):
    return np.column_stack([[2.2, 4.1, 5.0], [3.0, 2.4, 4.6], z, rng.random((3, len(MARKS) - 3))])


@pytest.mark.parametrize("beta", [2.0, 2.8, 5.0])
@pytest.mark.parametrize("index", range(3))
def test_a_profile_is_a_sersic_convolved_with_a_moffat(index, beta):
    n, (x, y, major, minor, angle) = profiles.INDICES[index], (20.3, 19.6, 2.5, 1.2, 0.6)
    fine = (np.arange(41 * 9) - 4) / 9
    dx, dy = fine - x, fine[:, None] - y
    along, across = dx * np.cos(angle) + dy * np.sin(angle), dy * np.cos(angle) - dx * np.sin(angle)
    light = np.exp(-special.gammaincinv(2 * n, 0.5) * np.hypot(along / major, across / minor) ** (1 / n))
    moffat = (1 + (2 ** (1 / beta) - 1) * (np.hypot(fine - 20, fine[:, None] - 20) / 1.75) ** 2) ** -beta
    expected = signal.fftconvolve(light / light.sum(), moffat / moffat.sum(), "same")
    expected = expected.reshape(41, 9, 41, 9).sum((1, 3)).ravel()
    image, mixtures = (
        np.empty(41 * 41, "f4"),
        (profiles.sersic_mixtures()[index], profiles.moffat_mixture(3.5, beta)),
    )
    profiles.draw_ellipse(image, profiles.pixel_grid(41, 41), (x, y, major, minor, angle), *mixtures)
    assert np.linalg.norm(image - expected) < 0.025 * np.linalg.norm(expected)
    assert image.sum() == pytest.approx(1, abs=0.02)


def test_the_rayleigh_overlap_is_that_of_two_moffats():
    x = np.linspace(-12, 12, 601)
    one, other = ((1 + 4 * (2 ** (1 / 2.8) - 1) * ((x - at) ** 2 + x[:, None] ** 2)) ** -2.8 for at in (0, 1))
    overlap = profiles.psf_overlap(profiles.moffat_mixture(20, 2.8), 20)
    assert overlap == pytest.approx((one * other).sum() / (one**2).sum(), abs=0.005)


@pytest.mark.parametrize("skew", [0, 0.4])
def test_a_line_has_unit_flux_about_its_centre(skew):
    line = np.zeros(40)
    profiles.draw_line(line, 17.3, 2.0, skew)
    assert (line.sum(), line @ np.arange(40) / line.sum()) == pytest.approx((1, 17.3), abs=0.01)


@pytest.mark.parametrize("g", [3.0, 1e4])
def test_free_spectra_have_the_marginal_of_a_g_prior(g):
    rng = np.random.default_rng(1)
    values, weights = rng.normal(0.3, 1.5, (5, 7, 8)), rng.uniform(0.5, 2, (7, 8))
    scene, prior = make_scene(values, weights, PSF, g=g, positive=False), any_prior((1, 7, 8))
    state, atoms = placed(scene, prior, three_objects(rng, np.zeros(3)))
    state.noise[:] = rng.normal(size=5), rng.uniform(0.5, 2, 5)

    def dense(n):
        covariance = np.eye(56) + g * atoms[:, :n] @ np.linalg.pinv(atoms[:, :n])
        return sum(
            stats.multivariate_normal.logpdf(
                ((plane - mean) * np.sqrt(weights)).ravel(), cov=variance * covariance
            )
            for plane, mean, variance in zip(values, *state.noise, strict=True)
        )

    actual = [log_likelihood(scene, prior, state, n) for n in range(4)]
    np.testing.assert_allclose(np.diff(actual), np.diff([dense(n) for n in range(4)]), atol=1e-3)


def test_the_papers_posterior_is_a_least_squares_fit():
    rng = np.random.default_rng(2)
    values = rng.normal(size=(30, 7, 8))
    scene, prior = make_scene(values, np.ones((7, 8)), PSF, g=np.inf, positive=False), any_prior((1, 7, 8))
    state, atoms = placed(scene, prior, three_objects(rng, np.zeros(3)))
    left = np.linalg.lstsq(atoms, values.reshape(30, -1).T)[1].sum()
    assert log_likelihood(scene, prior, state, 3) == pytest.approx(-left / 2, abs=1e-3)


def test_lines_have_the_marginal_of_normal_amplitudes():
    rng = np.random.default_rng(3)
    values, weights = rng.normal(0.5, 1, (6, 7, 8)), rng.uniform(0.5, 2, (6, 7, 8))
    scene, prior = make_scene(values, weights, PSF, positive=False), any_prior((6, 7, 8))
    state, atoms = placed(scene, prior, three_objects(rng, [2.0, 2.7, 3.5]))
    atoms = atoms * (2 + 6 * state.marks[:, SCALE])
    data = (values * np.sqrt(weights)).ravel()
    dense = [
        stats.multivariate_normal.logpdf(data, cov=np.eye(336) + atoms[:, :n] @ atoms[:, :n].T)
        for n in range(4)
    ]
    actual = [log_likelihood(scene, prior, state, n) for n in range(4)]
    np.testing.assert_allclose(np.diff(actual), np.diff(dense), atol=1e-3)


@pytest.mark.parametrize("level", [-0.3, 0.1, 0.8])
def test_a_positive_line_has_the_marginal_of_a_half_normal_amplitude(level):
    rng = np.random.default_rng(4)
    values = rng.normal(level, 1, (6, 7, 8))
    scene, prior = make_scene(values, np.ones(values.shape), PSF), any_prior(values.shape)
    state, atoms = placed(scene, prior, three_objects(rng, [2.0] * 3)[:1])
    snr, law = atoms[:, 0] @ values.ravel(), stats.halfnorm(scale=2 + 6 * state.marks[0, SCALE])
    expected = np.log(law.expect(lambda a: np.exp(a * snr - a * a / 2), ub=30))
    gain = log_likelihood(scene, prior, state, 1) - log_likelihood(scene, prior, state, 0)
    assert gain == pytest.approx(expected, abs=1e-3)


def test_the_noise_is_drawn_from_a_student_and_an_inverse_gamma():
    rng = np.random.default_rng(5)
    plane = rng.normal(2, 3, (3, 4))
    scene = make_scene(np.tile(plane, (20000, 1, 1)), np.ones((3, 4)), PSF, g=np.inf)
    prior, fit = any_prior((1, 3, 4)), scene.sums.copy()
    state, atoms = placed(scene, prior, three_objects(rng, np.zeros(3))[:1])
    likelihood.explain(scene, prior, state, np.arange(1), fit)
    likelihood.draw_noise(fit, scene.freedom, state.noise, rng)
    q, y, one = np.eye(12) - atoms @ atoms.T, plane.ravel(), np.ones(12)
    d = one @ q @ one
    centre = one @ q @ y / d
    student = stats.t(11, centre, np.sqrt((y @ q @ y - d * centre**2) / (d * 11)))
    assert stats.kstest(state.noise[0], student.cdf).pvalue > 0.01
    residuals = y - state.noise[0, :, None]
    halves = np.einsum("ki,ij,kj->k", residuals, q, residuals) / 2
    assert stats.kstest(state.noise[1] / halves, stats.invgamma(6).cdf).pvalue > 0.01


@pytest.mark.parametrize(("g", "law"), [(None, "poisson"), (np.inf, "geometric")])
def test_with_the_likelihood_off_the_chain_returns_its_prior(g, law):
    rng, n = np.random.default_rng(6), np.arange(6)
    allowed = np.ones((1 if g else 2, 3, 4), bool)
    allowed[:, 0, :2] = False
    expected = stats.poisson.pmf(n, 1.7) if law == "poisson" else 0.6**n
    log_count = np.log(expected) + special.gammaln(n + 1) - n * np.log(allowed.sum())
    prior = make_prior(allowed, allowed * rng.uniform(0.2, 3, allowed.shape), log_count, 2, **TABLES)
    # The field is wide, so that objects are seldom degenerate.
    values = rng.normal(3, 1, (2, 6, 6))
    scene = make_scene(
        values, np.ones((6, 6) if g else (2, 6, 6)), profiles.moffat_mixture(1, 4), g=g, positive=False
    )
    chain = sample(scene._replace(heard=False), prior, endless(400_000), rng)
    counts = np.bincount(chain.trace[:, 2].astype(int)) / len(chain.trace)
    np.testing.assert_allclose(counts, expected / expected.sum(), atol=0.012)
    voxels = np.histogramdd(chain.samples[:, 2::-1], [np.arange(size + 1) - 0.5 for size in allowed.shape])[0]
    np.testing.assert_allclose(voxels / voxels[allowed].mean(), allowed, atol=0.15)
    for quantiles in chain.samples[:, 3 : len(MARKS)].T:
        assert stats.kstest(quantiles, "uniform").statistic < 0.02


def test_splits_and_merges_alone_keep_the_prior(monkeypatch):
    chances = np.array([[0, 0, 25, 25, 15, 10, 10, 15, 0]] * 2) / 100
    monkeypatch.setattr("cubeflow.optical.selfi.sampler.chain._CHANCES", chances)
    n, shape = np.arange(4), (1, 3, 3)
    scene = make_scene(np.ones(shape), np.ones(shape), PSF)._replace(heard=False)
    start = np.array([[1, 1, 0, *[0.5] * 7]])
    chain = sample(
        scene, any_prior(shape, n * np.log(2 / 9)), endless(1_500_000, 50), np.random.default_rng(7), start
    )
    expected = stats.poisson.pmf(n[1:], 2)
    counts = np.bincount(chain.trace[:, 2].astype(int))[1:] / len(chain.trace)
    np.testing.assert_allclose(counts, expected / expected.sum(), atol=0.04)


@pytest.mark.parametrize("g", [None, 6.0])
def test_a_tiny_posterior_matches_enumeration(g):
    """Two or fewer objects of one shape in four voxels, under a hard core, with the noise integrated out."""
    rng, shape, rate, overlap = np.random.default_rng(8), (3, 5, 9), 0.25, 0.5
    allowed = np.zeros((1 if g else 3, 5, 9), bool)
    z, columns = 0 if g else 1, np.array([2, 3, 5, 6])
    allowed[z, 2, columns] = True
    values = rng.normal(size=shape)
    values[:, 1:4, 2:4] += 0.8
    values[:, 1:4, 5:7] += 0.6
    scene = make_scene(values, np.ones(shape[1:] if g else shape), PSF, g=g, positive=False)
    fixed = {"major": 0.01, "ratio": 1, "sigma": 1, "skew": 0, "scale": 3}
    prior = make_prior(allowed, allowed * rng.uniform(1, 4, 9), np.arange(3) * np.log(rate), overlap, **fixed)
    steps = (np.arange(4) + 0.5) / 4 - 0.5
    places = list(
        itertools.product(np.add.outer(columns, steps).ravel(), 2 + steps, [0] if g else 1 + steps[::1])
    )
    atoms = placed(scene, prior, np.array([[*place, *[0.1] * 7] for place in places]))[1]
    cell = rate * len(columns) / len(places)

    def evidence(*chosen):
        t = atoms[:, chosen]
        spread = g * np.linalg.inv(t.T @ t) if g else 9 * np.eye(len(chosen))
        core = np.linalg.inv(np.linalg.inv(spread) + t.T @ t)
        determinant = np.linalg.det(np.eye(len(chosen)) + spread @ t.T @ t)
        y = np.column_stack([np.ones(45), *values.reshape(3, -1)]) if g else values.reshape(-1, 1)
        q = y.T @ y - y.T @ t @ core @ t.T @ y
        if not g:
            return (q[0, 0] / 135) ** (-135 / 2) / np.sqrt(determinant)
        left = np.diag(q)[1:] - q[0, 1:] ** 2 / q[0, 0]
        return np.prod((left / 45) ** (-44 / 2) / np.sqrt(determinant * q[0, 0]))

    singles = np.array([evidence(i) for i in range(len(places))]) * cell
    pairs = np.argwhere(np.triu(atoms.T @ atoms <= overlap, 1))
    expected = np.array([evidence(), singles.sum(), sum(evidence(*pair) for pair in pairs) * cell**2])
    chain = sample(scene, prior, endless(400_000), rng)
    counts = chain.trace[:, 2].astype(int)
    assert (expected / expected.sum()).min() > 0.03
    np.testing.assert_allclose(np.bincount(counts) / len(counts), expected / expected.sum(), atol=0.02)
    alone = chain.samples[np.repeat(counts == 1, counts), 0]
    assert alone.mean() == pytest.approx(np.average([x for x, _, _ in places], weights=singles), abs=0.08)


def test_on_noise_the_papers_posterior_keeps_every_birth_and_a_line_pays():
    rng = np.random.default_rng(9)
    values, flat = rng.normal(size=(400, 9, 9)), np.ones((400, 9, 9))
    log_count = np.arange(3) * np.log(1e-4)
    paper = make_scene(values, flat[0], PSF, g=np.inf, positive=False, outside=1e4)
    chain = sample(paper, any_prior((1, 9, 9), log_count, 0.4), Schedule(5000, 200), rng)
    assert len(chain.best) == 2
    assert chain.moves[1, MOVES.index("death")] == 0
    assert chain.converged
    assert chain.trace[-1, 0] < 1000
    chain = sample(
        make_scene(values[:20], flat[:20], PSF), any_prior((20, 9, 9), log_count, 0.4), endless(5000), rng
    )
    assert len(chain.best) == 0
    assert chain.trace[:, 2].mean() < 0.2


def test_frozen_objects_stay_and_keep_others_away():
    rng, shape = np.random.default_rng(10), (1, 9, 15)
    prior = any_prior(shape, np.arange(4) * np.log(1e-3), 0.4)
    marks = np.array([[4.0, 4, 0, *[0.3] * 7], [10.5, 4.2, 0, *[0.3] * 7]])
    atoms = placed(make_scene(np.zeros(shape), np.ones(shape), PSF, g=1e4), prior, marks)[1]
    values = (atoms @ [40, 25]).reshape(shape) + rng.normal(size=shape)
    scene = make_scene(values, np.ones(shape), PSF, g=1e4, outside=1e3)
    chain = sample(scene, prior, endless(4000), rng, frozen=marks[:1])
    np.testing.assert_allclose(chain.best[:, :2], marks[1:, :2], atol=0.3)
