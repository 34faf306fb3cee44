"""What passes into and out of the networks. A model file states the version of this that it follows."""

from typing import NamedTuple

FORMAT_VERSION = 1


class Lattice(NamedTuple):
    """The grid of a cutout."""

    shape: tuple[int, int, int]
    kms: float  # between planes
    beams: float  # between pixels


FINE = Lattice((32, 14, 14), 32.0, 0.44)  # 1,000 km/s by 6 beams
COARSE = Lattice((24, 14, 14), 72.0, 0.9)  # 1,700 km/s by 12.6 beams

FEATURES = (
    "snr",
    "dimming",  # the log of the factor by which a bright source was scaled down
    "size",  # of the best template
    "width",
    "channel",
    "neighbours",  # the correlation of neighbouring planes
    "beam_ratio",  # the log of the beam's length along y over that along x
    "response_1",  # the sensitivity to ever larger sources, which the noise power sets
    "response_2",
    "response_3",
    "is_hi",  # whether the last two are known
    "density",  # the surface density and the mass that a value of 1 stands for
    "mass",
)
INPUTS = {
    "fine": (2, *FINE.shape),
    "coarse": (2, *COARSE.shape),
    "features": (len(FEATURES),),
}  # shapes for one peak

# The regressor gives a value and a 68% error of each, and then log odds for ANGLE_BINS position angles.
TARGETS = ("log_flux", "log_size", "log_w20", "inclination", "dz", "dy", "dx")
KMS_UNIT = 100.0  # of log_w20 and dz; sizes and sky offsets are in beams, and the inclination in radians
ANGLE_BINS = 36  # of the receding side, from +y toward +x, centred on multiples of 10°
OUTPUTS = {"classifier": 1, "regressor": 2 * len(TARGETS) + ANGLE_BINS}
