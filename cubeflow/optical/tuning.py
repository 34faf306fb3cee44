"""The hand-set numbers of the optical search, in one object a stage.

Each is derived, or tuned by hand on simulated fields, or set on observed cubes from KMOS, MIRI and MUSE.
`tests/benchmarks/lines.py` and `resolved.py` show what a change does. The compiled kernels keep their own
numbers, since numba's cache would not notice a change here.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class NoiseTuning:
    """The noise, the continuum and the sky."""

    block_kms: float = 1070  # derived: of the continuum; wider than a line, so one spoils two blocks at most
    slab_blocks: int = 16  # tuned: a cube of no more blocks was cut around its lines
    padding: float = 0.05  # observed: of the median noise; a quieter spaxel is padding
    fading: float = 0.1  # observed: of its neighbours' noise; a quieter plane is padding
    most_lost: float = 0.1  # derived: of the voxels; more than bad ones and a laser's gap take
    sky_line: float = 0.3  # tuned: the strength from which a plane holds one
    weak_line: float = 0.03  # tuned: below it, a pattern's spectrum is smooth
    strength_noise: float = 0.1  # derived: three times the scatter of a strength
    most_residual: float = 3  # tuned: σ that sky subtraction may leave, for each unit of strength
    starlit: float = 30  # tuned: a patch's brightest cell over its median, where a star's wings fill it
    bright: float = 0.4  # tuned: in σ of a voxel; spectra with more continuum do not show the sky's
    features: float = 0.05  # tuned: of a continuum, that may pass into the sky's patterns
    disagreement: float = 8  # tuned: groups of sky lines that differ this much more than usual hold a source
    understated: float = 2  # tuned: voxels that scatter this much more than their variance have a wrong one
    faint: float = 8  # tuned: a continuum of this S/N over a line adds no scatter to speak of
    roughness: float = 0.035  # tuned: the prior mean of a continuum's features, as a share of it


NOISE = NoiseTuning()


@dataclass(frozen=True)
class StarTuning:
    """The subtraction of point sources. Lengths are in seeing discs."""

    compact: float = 1.35  # tuned: the greatest FWHM; a galaxy has no one spectrum
    least_scatter: float = 2  # tuned: that its features give its core, over that of blank sky
    core: float = 0.8  # tuned: the radius within which the spectrum is read
    with_background: float = 1.3  # derived: likewise for a quasar; the PSF is down to 4% there
    own: float = 0.5  # tuned: within this, a line may be the star's own
    wings: float = 1.6  # tuned: light beyond this multiple of the seeing's profile is another's
    widest: float = 12  # derived: a Moffat of β 2.8 is below a millionth of its peak there
    terms: int = 3  # derived: a parabola follows a FWHM that goes as a power of the wavelength
    mismatch: float = 0.08  # tuned: of a feature; how far its image may differ from the continuum's
    narrow_kms: float = 1500  # tuned: on either side of a line, for the level that it stands on
    line_sigmas: tuple[float, ...] = (60, 150, 400)  # derived: in km/s, spanning the search's shapes
    own_lines: tuple[tuple[float, float], ...] = ((2.7, 250), (3.7, 1500))  # tuned: (S/N, km/s that stay)


STARS = StarTuning()


@dataclass(frozen=True)
class SearchTuning:
    """The judgement of a peak."""

    count_slope: float = 1  # tuned: of N(> flux), for faint lines
    boxcar_loss: float = 0.3  # tuned: in S/N, against the best line shape
    drop: float = 3.3  # derived: noise on a stronger line's wing seldom rises further above its saddle
    deepest_trough: float = 3.3  # derived: in σ; noise makes a deeper one beside one peak in a hundred
    plateau: float = 0.25  # tuned: of a continuum; how far it may stand above its fit between bands
    even: float = 1.2  # tuned: the excess scatter from which a plane shows a residual pattern
    lopsided: float = 0.45  # tuned: how much stronger such a pattern may be above zero than below
    distinct: float = 1.2  # tuned: noise peaks of the whole bank, over those of one typical template
    lit: float = 0.5  # derived: a continuum of this share of a trough's depth can make it by absorption
    near_flaw: float = 1.5  # observed: the `sharpness` up to which a flaw counts against the peaks


SEARCH = SearchTuning()


@dataclass(frozen=True)
class FlawTuning:
    """The comparison of a peak with a source and with a flaw."""

    widest: int = 4  # observed: pixels across a flaw
    undersampled: float = 1.5  # derived: a PSF of fewer pixels may put most of its light in one
    sharpest_source: float = 0.9  # derived: of the PSF's FWHM, which is seldom known to better than a tenth
    sharpest_line: float = 0.75  # derived: of the line spread, since a point source does not fill a slice
    line_kms: tuple[float, ...] = (200, 500)  # derived: intrinsic FWHMs, spanning the search's shapes
    shower_kms: float = 1000  # observed: MIRI's showers of cosmic rays are this wide, or wider
    misfit: float = 0.02  # derived: of χ²; about what a separable profile loses on a round Moffat
    penalty: float = 6  # tuned: in χ², for the choice of a flaw's shape


FLAWS = FlawTuning()


@dataclass(frozen=True)
class ResolvedTuning:
    """Masks, fluxes and maps of resolved sources. Lengths are in seeing discs."""

    seed_size: float = 1.6  # tuned: the FWHM from which a row may be resolved
    neighbour: tuple[float, float] = (
        10,
        700,
    )  # tuned: (distance, km/s) within which rows may be knots of one
    nucleus_kms: float = 1800  # derived: no gas but a nucleus's has a line this wide
    around_point: float = 8  # tuned: the radius within which a quasar's nebula is sought
    glow_snr: float = 2 * SEARCH.deepest_trough  # derived: twice what the quasar's residuals reach
    scales: tuple[tuple[float, float], ...] = ((1, 3), (2.5, 3), (6, 3.5))  # tuned: (smoothing, clip in σ)
    widths_kms: tuple[float, ...] = (150, 450)  # tuned: of the smoothing along the spectrum
    margin: float = 4  # tuned: the least that a cutout reaches beyond its mask
    widest_kms: float = 2500  # derived: from a line's centre, the fastest gas of a cluster's nebula
    baseline_kms: float = 2500  # tuned: beyond a mask on either side
    window: float = 1.15  # derived: in FWHM on either side; it holds 99.3% of a Gaussian
    sky_line: float = 0.15  # tuned: the strength from which a plane's offset is the sky's
    least_area: float = 3.5  # tuned: the half-light area over a star's; a round model does better below it
    saddle: float = 0.8  # tuned: of the lower of two peaks; a deeper dip parts them
    valley: float = 0.5  # tuned: of the fainter nucleus, in the white light between two galaxies
    apart_kms: float = 200  # tuned: between two galaxies; an arc's images have one velocity
    sharper: float = 16  # derived: in χ², 4σ; by which a sharp step fits better than a blurred one
    least_snr: float = 8  # tuned: of a sum, for a mask to measure a line and to give its width
    line_snr: float = 4  # derived: by chance, 1 in 300 spectra has it at one of a hundred known lines
    fewest_lines: int = 3  # derived: two lines fit some redshift by chance
    alike: float = 0.75  # observed: the correlation of two lines' images in one nebula
    milky_way: float = 1e-3  # derived: the greatest redshift of its gas
    unseen: float = 0.04  # tuned: the error of the flux in the outskirts, as a share
    knot_snr: float = 5  # derived: above its surroundings; noise seldom gives it in a large mask
    knot_contrast: float = 0.1  # tuned: likewise, as a share of its brightness
    map_scales: tuple[tuple[float, float], ...] = ((0, 7), (1, 7), (2.5, 5))  # tuned: (smoothing, least S/N)


RESOLVED = ResolvedTuning()


@dataclass(frozen=True)
class VettingTuning:
    """The check of SELFI's objects against the data around them."""

    planes: int = 60  # derived: on either side; about 25 independent samples of a filtered spectrum
    sigmas: tuple[int, ...] = (1, 2, 4)  # derived: in planes, spanning the sampler's widths
    chance_excess: float = 1.4  # derived: those samples overstate the scatter this much one time in ten
    template_gain: float = 1.3  # tuned: the sampler's S/N over that of a round Gaussian


VETTING = VettingTuning()
