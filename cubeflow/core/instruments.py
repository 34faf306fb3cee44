"""What is known of each integral-field instrument's cubes. To add an instrument, add a row to the table."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from astropy.io import fits

from cubeflow.core.curves import Curve, line_spread
from cubeflow.core.seeing import TYPICAL_BETA

ANY_BIT = -1


class Instrument(NamedTuple):
    """Widths are FWHMs, written as a user would give them: see `Curve.of` and `line_spread`."""

    name: str
    known_by: tuple[str, str]  # a card, and a pattern in its value
    errors: str = ""  # the extension that holds the variance, its root or its inverse
    flags: Mapping[str, int] = {}  # extensions, and the bits in each that make a voxel unusable
    units: Mapping[str, str] = {}  # patterns in BUNIT, and what they mean
    setup: tuple[str, ...] = ()  # the cards that name the grating and the slicer
    lsf: Mapping[str, str] = {}  # in Å, by a pattern in those cards' values
    psf: str = ""  # in arcsec, where no card gives it; empty if the seeing decides it
    psf_cards: Mapping[str, float] = {}  # that give it, with their wavelength; 0 is the band's middle
    beta: float | str = TYPICAL_BETA  # the PSF's Moffat index, or the card that holds it
    is_in_space: bool = False  # then there is no seeing, and there are no sky lines

    def unit(self, text: str) -> str:
        """What the pipeline means by this BUNIT."""
        for pattern, meaning in self.units.items():
            text = re.sub(pattern, meaning, text)
        return text

    def line_spread(self, header: Mapping[str, object]) -> Curve | None:
        """For the grating that the header names."""
        setup = " ".join(str(header.get(card, "")) for card in self.setup).upper()
        found = (width for pattern, width in self.lsf.items() if re.search(pattern, setup))
        return next(map(line_spread, found), None)


# The polynomial of Bacon et al. (2017), at points between which it is straight to 0.005 Å.
MUSE_LSF = (
    "4600:3.055,5200:2.849,5800:2.685,6400:2.563,7000:2.483,7600:2.446,8200:2.451,8800:2.498,9400:2.587"
)
# KCWI's pipeline takes these resolving powers for the large slicer, and doubles them for each smaller one.
# A header names the gratings of both cameras, so each stands under the camera that does not use it.
_KCWI_POWERS = {"RED": {"BL": 1250, "BM": 2500, "BH": 5000}, "BLUE": {"RL": 800, "RM": 1900, "RH": 4600}}
_JWST_FLAGS = {"DQ": 1 | 512}  # DO_NOT_USE and NON_SCIENCE, in the pipeline's cube_build
_JWST_BETA = 2.0

INSTRUMENTS = (
    Instrument("MUSE", ("INSTRUME", "^MUSE"), "STAT", {"DQ": ANY_BIT}, lsf={"": MUSE_LSF}),
    Instrument(
        "KCWI",
        ("INSTRUME", "^KC[WR]"),
        "UNCERT",
        # 2 and 4 mark mended voxels, 8 saturation and 128 padding. The shift for refraction interpolates
        # the flags as numbers, so a voxel that is partly padding has any value between.
        {"MASK": ANY_BIT, "FLAGS": 255 - 7},
        {r"^1e\+?16": "1e-16"},  # FluxCalibrate multiplies the unit by the factor that it applied to the data
        ("CAMERA", "BGRATNAM", "RGRATNAM", "IFUNAM"),
        {
            rf"^(?!{other}).*\b{grating}\d? (.* )?{slicer}": f"R={power * factor}"
            for other, powers in _KCWI_POWERS.items()
            for grating, power in powers.items()
            for slicer, factor in (("LARGE", 1), ("MEDIUM", 2), ("SMALL", 4))
        },
    ),
    Instrument(
        "NIRSpec",
        ("INSTRUME", "^NIRSPEC"),
        "ERR",
        _JWST_FLAGS,
        setup=("GRATING",),
        # STScI's dispersion curves
        lsf={"G140H": "5.2", "G235H": "8.7", "G395H": "14.7", "G140M": "14", "G235M": "23.5", "G395M": "39.5"}
        | {"PRISM": "6000:94,10000:314,12500:413,15000:446,20000:411,30000:296,40000:222,53000:164"},
        # D'Eugenio et al. (2024), as the mean of both axes, with the blur of the pipeline's 0.1″ pixels
        psf="1um:0.12,2um:0.12,3um:0.125,4um:0.14,5.3um:0.175",
        beta=_JWST_BETA,
        is_in_space=True,
    ),
    Instrument(
        "MIRI",
        ("INSTRUME", "^MIRI"),
        "ERR",
        _JWST_FLAGS,
        lsf={"": "5um:12.6,10um:30.1,15um:55.9,20um:97.9,24um:156.8,28um:274.8"},  # R = 4603 - 128 λ / µm
        psf="4.9um:0.268,28um:1.03",  # 0.033 λ / µm + 0.106, from Law et al. (2023)
        beta=_JWST_BETA,
        is_in_space=True,
    ),
    Instrument(
        "KMOS",
        ("INSTRUME", "^KMOS"),
        "NOISE",
        units={r"\bmum\b": "um"},
        setup=("ESO INS GRAT1 ID",),
        # ESO's resolving powers of 3400, 3600, 4000, 4200 and 2000, at the middle of each band
        lsf={"^IZ$": "2.7", "^YJ$": "3.3", "^H$": "4.1", "^K$": "5.2", "^HK$": "9.8"},
    ),
    Instrument(
        "MaNGA",
        ("INSTRUME", "^MANGA"),
        "IVAR",
        {"MASK": 1 | 1024},  # NOCOV and DONOTUSE. The other bits mark voxels that are sound, such as a star's
        lsf={"": "4500:2.56,5500:2.95,6500:3.48,8500:3.65,9500:3.96,10300:5.1"},  # a median of its spectra
        psf="2.5",
        psf_cards={"GFWHM": 4770, "RFWHM": 6230, "IFWHM": 7630, "ZFWHM": 9130},
    ),
    Instrument(
        "SAMI",
        ("INSTRUME", "SAMI"),
        "VARIANCE",
        setup=("GRATID",),
        lsf={"580V": "2.65", "1000R": "1.61"},
        psf="2.1",
        psf_cards={"PSFFWHM": 0},
        beta="PSFBETA",
    ),
    Instrument(
        "CALIFA",
        ("CALIFAID", "."),
        "ERROR",
        {"BADPIX": ANY_BIT},
        {"^$": "1e-16 erg / (s cm2 Angstrom)"},
        ("CDELT3",),  # the gratings V500 and V1200 differ in their planes
        {r"^(1\.9|2)": "6.0", "": "2.3"},
        "2.5",
    ),
)
UNKNOWN = Instrument("", ("", ""))
# What the table reads of a header. An extension takes these cards from the primary header.
INSTRUMENT_CARDS = frozenset(
    card
    for each in INSTRUMENTS
    for card in (each.known_by[0], *each.setup, *each.psf_cards, each.beta)
    if isinstance(card, str) and card != "CDELT3"
)


def instrument_of(header: fits.Header) -> Instrument:
    """The instrument that a header names, or `UNKNOWN`."""
    for each in INSTRUMENTS:
        card, pattern = each.known_by
        if re.search(pattern, str(header.get(card) or "").strip().upper()):
            return each
    return UNKNOWN
