"""The point spread function of an optical cube."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from astropy.io import fits

from cubeflow.core.curves import Curve
from cubeflow.core.errors import CubeflowError

OVERRIDE = "CFSEEING"  # the card that `--seeing` sets
FSF_CARD = re.compile(r"FSF(MODE|LB[12]|\d\d\w{3})$")
TYPICAL_BETA = 2.8
_TYPICAL_SLOPE = -0.33  # d log FWHM / d log λ: Kolmogorov's -0.2, steepened by the outer scale


@dataclass(frozen=True)
class Seeing:
    """A round Moffat profile, whose FWHM and β are polynomials in wavelength, as in MPDAF.

    Attributes
    ----------
    fwhm_terms, beta_terms : tuple of float
        Highest power first, in a variable that runs from -0.5 to 0.5 across `band`. FWHM is in arcsec.
    band : (blue, red)
        In Å.
    """

    fwhm_terms: tuple[float, ...]
    beta_terms: tuple[float, ...] = (TYPICAL_BETA,)
    band: tuple[float, float] = (5000.0, 9000.0)

    @classmethod
    def typical(cls, fwhm: float, wavelength: float = 7000.0, beta: float = TYPICAL_BETA) -> Self:
        """Seeing of `fwhm` arcsec at `wavelength` Å, which narrows to the red as it usually does.

        >>> Seeing.typical(0.8).fwhm([5000, 7000]).round(2)
        array([0.89, 0.8 ])
        """
        terms = fwhm * np.array([_TYPICAL_SLOPE * (_TYPICAL_SLOPE - 1) / 2, _TYPICAL_SLOPE, 1])
        return cls(tuple(terms.tolist()), (beta,), (0.5 * wavelength, 1.5 * wavelength))

    @classmethod
    def through(cls, curve: Curve, beta: float = TYPICAL_BETA) -> Self:
        """The line or the parabola that fits FWHMs in arcsec at two or more wavelengths."""
        band = curve.wavelengths[0], curve.wavelengths[-1]
        places = (np.array(curve.wavelengths) - band[0]) / (band[1] - band[0]) - 0.5
        terms = np.polyfit(places, curve.widths, min(len(places) - 1, 2))
        return cls(tuple(terms.tolist()), (beta,), band)

    @classmethod
    def from_cards(cls, header: fits.Header, fields: Sequence[int] = ()) -> Self | None:
        """From either form of MPDAF's FSF cards: the mean of a mosaic's `fields`, or of all of them."""
        found = sorted({int(key[3:5]) for key in header if re.match(r"FSF\d\d(FWA|FNC)$", key)})
        used = [field for field in found if field in fields] or [f for f in found if f in (0, 99)] or found
        if not used:
            return None
        try:
            models = [cls._of_field(header, f"FSF{field:02d}") for field in used]
            fwhm, beta = (_mean([getattr(m, name) for m in models]) for name in ("fwhm_terms", "beta_terms"))
        except (KeyError, TypeError, ValueError) as error:
            cause = str(error).strip("\"'.")
            raise CubeflowError(f"the FSF cards are damaged ({cause}): give --seeing") from None
        return cls(fwhm, beta, models[0].band)

    @classmethod
    def _of_field(cls, header: fits.Header, name: str) -> Self:
        if f"{name}FNC" not in header:
            start, slope, beta = (float(header[name + key]) for key in ("FWA", "FWB", "BET"))
            return cls((4000 * slope, start + 7000 * slope), (beta,))
        fwhm, beta_terms = (
            tuple(float(header[f"{name}{kind}{k:02d}"]) for k in range(int(header[f"{name}{kind}NC"])))
            for kind in "FB"
        )
        return cls(fwhm, beta_terms, (float(header["FSFLB1"]), float(header["FSFLB2"])))

    def cards(self) -> dict[str, Any]:
        """As MPDAF's FSF cards."""
        cards: dict[str, Any] = {"FSFMODE": 2, "FSFLB1": self.band[0], "FSFLB2": self.band[1]}
        for kind, terms in (("F", self.fwhm_terms), ("B", self.beta_terms)):
            cards[f"FSF00{kind}NC"] = len(terms)
            cards |= {f"FSF00{kind}{k:02d}": term for k, term in enumerate(terms)}
        return cards

    def fwhm(self, wavelength: Any) -> np.ndarray:
        """In arcsec, at wavelengths in Å."""
        return self._at(self.fwhm_terms, wavelength)

    def beta(self, wavelength: Any) -> np.ndarray:
        """The Moffat index at wavelengths in Å."""
        return self._at(self.beta_terms, wavelength)

    def _at(self, terms: tuple[float, ...], wavelength: Any) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.polyval(
                terms, (np.asarray(wavelength, float) - self.band[0]) / np.diff(self.band)[0] - 0.5
            )


def _mean(polynomials: list[tuple[float, ...]]) -> tuple[float, ...]:
    most = max(map(len, polynomials))
    return tuple(np.mean([np.pad(terms, (most - len(terms), 0)) for terms in polynomials], axis=0).tolist())
