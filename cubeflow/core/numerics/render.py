"""Draw rotating discs as clouds of points. Lengths are in pixels, and speeds in channels."""

import math

import numpy as np

from cubeflow.core.numerics.jit import jit

RIM = 1.6  # of the HI radius; nothing is drawn beyond it

DISC = np.dtype(
    [
        *((name, float) for name in ("z", "y", "x", "total", "radius")),
        ("speed", float),  # positive if the receding side has the higher channels
        ("dispersion", float),
        ("inclination", float),
        ("pa", float),  # of the receding side, from +y toward -x
        ("rise", float),  # the radius, in HI radii, over which the rotation curve rises
        ("peak", float),  # the radius of the highest surface density
        ("contrast", float),  # the log of that density over the one at the HI radius
        ("tail", float),  # 2 for a Gaussian fall beyond the peak, 1 for an exponential one
        ("hole", float),  # the radius of a central hole
        ("thickness", float),
        ("warp", float, 2),  # the change of inclination and position angle at the rim
        ("lopsided", float, 3),  # of the density, of the speed, and their direction
        ("arms", float, 3),  # amplitude, winding and phase of a two-armed spiral
        ("clumps", float, (6, 4)),  # plane waves in the log of the density: amplitude, kx, ky, phase
    ]
)


@jit
def disc_points(disc: np.void) -> np.ndarray:
    """Rows of (z, y, x, mass), as offsets from the centre; the masses sum to the disc's total."""
    count = int(max(500, 40 * disc["radius"] ** 2))
    points = np.empty((count, 4))
    for at in range(count):
        r, angle = RIM * math.sqrt((at + 0.5) / count), at * 2.399963229728653  # a sunflower is even
        u, v = math.cos(angle), math.sin(angle)
        away = abs(r - disc["peak"]) / (1 - disc["peak"])
        log_density = -disc["contrast"] * away ** (disc["tail"] if r > disc["peak"] else 2.0)
        log_density += disc["arms"][0] * math.cos(2 * angle + disc["arms"][1] * r + disc["arms"][2])
        for amplitude, kx, ky, phase in disc["clumps"]:
            log_density += amplitude * math.cos(r * (kx * u + ky * v) + phase) if amplitude else 0
        side = min(r, 1) * math.cos(angle - disc["lopsided"][2])
        mass = math.exp(log_density + disc["lopsided"][0] * side) * r**4 / (r**4 + disc["hole"] ** 4)
        bend = max(r - 0.5, 0) / (RIM - 0.5)
        tilt, turn = disc["inclination"] + bend * disc["warp"][0], disc["pa"] + bend * disc["warp"][1]
        height = disc["thickness"] * 3.464 * ((at * 0.7548776662) % 1 - 0.5)
        along = disc["radius"] * r * u
        across = disc["radius"] * (r * v * math.cos(tilt) + height * math.sin(tilt))
        speed = disc["speed"] * -math.expm1(-r / disc["rise"]) * (1 + disc["lopsided"][1] * side)
        sin, cos = math.sin(turn), math.cos(turn)
        points[at] = speed * u * math.sin(tilt), along * cos - across * sin, -along * sin - across * cos, mass
    points[:, 3] *= disc["total"] / points[:, 3].sum()
    return points


@jit
def _line(offset: float, sigma: float, first: int, shares: np.ndarray) -> None:
    """The share of a Gaussian line that falls in each channel from `first`."""
    below = math.erf((first - 0.5 - offset) / (sigma * math.sqrt(2)))
    for k in range(len(shares)):
        above = math.erf((first + k + 0.5 - offset) / (sigma * math.sqrt(2)))
        shares[k], below = (above - below) / 2, above


@jit
def add_discs(block: np.ndarray, origin: tuple[int, int, int], discs: np.ndarray) -> None:
    """Add discs to a block, before the beam. Sharing points between pixels adds a variance of 1/6."""
    nz, ny, nx = block.shape
    for disc in discs:
        reach = int(3.5 * disc["dispersion"] + 1)
        shares = np.empty(2 * reach + 1)
        for dz, dy, dx, mass in disc_points(disc):
            z, y, x = disc["z"] + dz, disc["y"] + dy, disc["x"] + dx
            first, top, left = round(z) - reach, math.floor(y), math.floor(x)
            on_sky = -1 <= top - origin[1] < ny and -1 <= left - origin[2] < nx
            if not (on_sky and -len(shares) < first - origin[0] < nz):
                continue
            _line(z, disc["dispersion"], first, shares)
            for j in range(max(top, origin[1]), min(top + 2, origin[1] + ny)):
                for i in range(max(left, origin[2]), min(left + 2, origin[2] + nx)):
                    weight = mass * (1 - abs(y - j)) * (1 - abs(x - i))
                    for k in range(max(first, origin[0]), min(first + len(shares), origin[0] + nz)):
                        block[k - origin[0], j - origin[1], i - origin[2]] += weight * shares[k - first]


@jit
def boxes_touching(bounds: np.ndarray, start: tuple[int, ...], stop: tuple[int, ...]) -> np.ndarray:
    """Which of the boxes, of shape (n, start or stop, axis), overlap the one given."""
    touches = np.ones(len(bounds), np.bool_)
    for at in range(len(bounds)):
        for axis in range(3):
            touches[at] &= (bounds[at, 0, axis] < stop[axis]) & (bounds[at, 1, axis] > start[axis])
    return np.flatnonzero(touches)


@jit
def disc_spectra(discs: np.ndarray, samples: int) -> tuple[np.ndarray, np.ndarray]:
    """Each disc's spectrum at `samples` points, and their spacing."""
    spectra, steps = np.zeros((len(discs), samples)), np.empty(len(discs))
    for at in range(len(discs)):
        points, sigma = disc_points(discs[at]), discs[at]["dispersion"]
        steps[at] = 2 * (np.abs(points[:, 0]).max() + 4 * sigma) / (samples - 1)
        cold = np.zeros(samples)
        for point in points:
            cold[round(point[0] / steps[at] + (samples - 1) / 2)] += point[3]
        reach = min(int(4 * sigma / steps[at]), samples // 2 - 1)
        line = np.exp(-0.5 * (np.arange(-reach, reach + 1) * steps[at] / sigma) ** 2)
        spectra[at] = np.convolve(cold, line)[reach : reach + samples]
    return spectra, steps
