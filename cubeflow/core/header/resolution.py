"""An optical cube's PSF and line spread: the user's, or else the header's, or else the instrument's."""

import astropy.units as u
from astropy.io import fits

from cubeflow.core.curves import Curve, line_spread
from cubeflow.core.header.cards import LSF, number_in, text_in
from cubeflow.core.instruments import Instrument
from cubeflow.core.seeing import OVERRIDE, TYPICAL_BETA, Seeing


def psf_of(header: fits.Header, instrument: Instrument, middle: float, notes: list[str]) -> Seeing | None:
    """`middle` is the wavelength of the middle plane, in Å."""
    beta = instrument.beta
    if isinstance(beta, str):
        beta = stated if (stated := number_in(header, beta)) > 1 else TYPICAL_BETA
    usual = instrument.psf and Curve.of(instrument.psf, u.arcsec, "psf")
    cards = {at or middle: number_in(header, card) for card, at in instrument.psf_cards.items()}
    if given := text_in(header, OVERRIDE):
        curve = Curve.of(given, u.arcsec, "seeing")
        if usual and instrument.is_in_space and len(curve.widths) == 1:  # it still widens to the red
            scale = curve.widths[0] / float(usual.at(middle))
            curve = usual._replace(widths=tuple(scale * width for width in usual.widths))
    elif seeing := Seeing.from_cards(header):
        return seeing
    elif cards := {at: width for at, width in cards.items() if width > 0}:
        curve = Curve.of(cards, u.arcsec, "the header's PSF")
    elif usual:
        curve = usual
        notes.append(
            f"took {instrument.name}'s usual PSF, {curve.at(middle):.2f} arcsec (--seeing overrides)"
        )
    else:
        return None
    if len(curve.widths) == 1:
        return Seeing.typical(curve.widths[0], middle, beta)
    return Seeing.through(curve, beta)


def lsf_of(header: fits.Header, instrument: Instrument) -> Curve | None:
    """The FWHM in Å; None if only the sampling can tell."""
    return line_spread(given) if (given := text_in(header, LSF)) else instrument.line_spread(header)
