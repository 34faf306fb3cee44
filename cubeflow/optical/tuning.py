"""The hand-set numbers of the optical search, a stage at a time."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SearchTuning:
    near_flaw: float = 1.5
    lit: float = 0.5
    deepest_trough: float = 3.3


SEARCH = SearchTuning()


@dataclass(frozen=True)
class FlawTuning:
    widest: int = 4
    undersampled: float = 1.5
    sharpest_source: float = 0.9
    sharpest_line: float = 0.75
    line_kms: tuple[float, ...] = (200, 500)
    shower_kms: float = 1000
    misfit: float = 0.02
    penalty: float = 6


FLAWS = FlawTuning()


@dataclass(frozen=True)
class StarTuning:
    compact: float = 1.35
    least_scatter: float = 2
    core: float = 0.8
    own: float = 0.5
    with_background: float = 1.3
    wings: float = 1.6
    widest: float = 12
    terms: int = 3
    mismatch: float = 0.08
    narrow_kms: float = 1500
    line_sigmas: tuple[float, ...] = (60, 150, 400)
    own_lines: tuple[tuple[float, float], ...] = ((2.7, 250), (3.7, 1500))


STARS = StarTuning()


@dataclass(frozen=True)
class ResolvedTuning:
    scales: tuple[tuple[float, float], ...] = ((1, 3), (2.5, 3), (6, 3.5))
    widths_kms: tuple[float, ...] = (150, 450)
    seed_size: float = 1.6
    neighbour: tuple[float, float] = (10, 700)
    widest_kms: float = 2500
    baseline_kms: float = 2500
    window: float = 1.15
    least_area: float = 3.5
    least_snr: float = 8
    sky_line: float = 0.15
    fewest_lines: int = 3
    nucleus_kms: float = 1800
    saddle: float = 0.8
    margin: float = 4
    around_point: float = 8
    deepest_trough: float = 3.5
    glow_snr: float = 7
    milky_way: float = 1e-3
    line_snr: float = 4
    alike: float = 0.75
    unseen: float = 0.04
    knot_snr: float = 5
    knot_contrast: float = 0.1
    map_scales: tuple[tuple[float, float], ...] = ((0, 7), (1, 7), (2.5, 5))


RESOLVED = ResolvedTuning()


@dataclass(frozen=True)
class SelfiTuning:
    vetted_planes: int = 60
    vetted_sigmas: tuple[int, ...] = (1, 2, 4)
    chance_excess: float = 1.4
    template_gain: float = 1.3


SELFI = SelfiTuning()
