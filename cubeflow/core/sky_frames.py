"""The frames of the sky that FITS names, as astropy's."""

import re
from typing import Any


def sky_frame_named(text: str) -> Any:
    """The frame that `meta["sky_frame"]` names, such as "FK4 1950" or "GLON"; None if it is not known.

    Apparent places (GAPPT) are not known, since they depend on the date.
    """
    from astropy import coordinates  # slow to import

    match = re.fullmatch(r"(ELON ?)?([A-Z][A-Z45-]+)? ?(\d+(?:\.\d*)?)?", text.strip())
    is_ecliptic, system, year = match.groups() if match else ("", "unknown", "")
    is_besselian = str(system).startswith("FK4")
    equinox = f"B{year or 1950}" if is_besselian else f"J{year if year and system != 'ICRS' else 2000}"
    if is_ecliptic and system in (None, "ICRS", "FK5", "FK4", "FK4-NO-E"):
        return coordinates.BarycentricMeanEcliptic(equinox=equinox)
    dated = {"FK5": coordinates.FK5, "FK4": coordinates.FK4, "FK4-NO-E": coordinates.FK4NoETerms}
    fixed = {None: coordinates.ICRS, "ICRS": coordinates.ICRS}
    fixed |= {"GLON": coordinates.Galactic, "SLON": coordinates.Supergalactic}
    return dated[system](equinox=equinox) if system in dated else fixed[system]() if system in fixed else None
