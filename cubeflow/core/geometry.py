"""A cube's coordinates, beam and units, as they are after any slicing or binning."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.wcs import WCS

from cubeflow.core.cube import BEAM_COORDS, DIMS, HEADER, as_cube, cards_of, regular
from cubeflow.core.errors import CubeflowError
from cubeflow.core.header.interpret import interpret
from cubeflow.core.header.spectral_cards import SI_UNITS
from cubeflow.core.line_list import air_to_vacuum
from cubeflow.core.quantities import C_KMS, HI_HZ, parse_unit
from cubeflow.core.seeing import Seeing

if TYPE_CHECKING:
    import radio_beam

log = logging.getLogger("cubeflow")
NOMINAL_CHANNEL_KMS = 10.0  # sizes the templates when the cube has no spectral coordinate
BEAM_PIXELS = (0.2, 100)
_FINEST_KMS = 1e-3
_NO_SKY = "no sky coordinates: positions are in pixels only (--card CTYPE1=... supplies them)"
_ABSOLUTE = ("FREQ", "WAVE", "AWAV", "WAVN", "ENER")  # the types that need no rest frequency


@dataclass(frozen=True)
class Geometry:
    """Where a cube's voxels are and what they measure. Methods take 0-based pixels of that cube.

    Attributes
    ----------
    shape : (z, y, x)
    wcs : astropy.wcs.WCS
        Axes in FITS order: longitude, latitude, spectral.
    beams : (z, 3) array or None
        Major and minor FWHM in arcsec, and position angle in degrees, of each channel.
    unit : astropy unit or None
        None if the header gives none, or one that is not understood.
    pixel_binning : float
        How many of the header's pixels one pixel covers.
    notes, faults : tuple of str
        What was assumed in reading the header, and what in it forbids a search.
    quantised : bool
        Whether the file held integers.
    is_optical : bool
        Whether the axis is a wavelength below 30 µm.
    seeing : Seeing or None
    """

    shape: tuple[int, ...]
    wcs: WCS
    beams: np.ndarray | None
    unit: u.UnitBase | None
    pixel_binning: float
    notes: tuple[str, ...]
    faults: tuple[str, ...]
    quantised: bool
    is_optical: bool
    seeing: Seeing | None

    @classmethod
    def of(cls, cube: Any) -> Self:
        """Derive the geometry from a cube's header and index coordinates."""
        cube = as_cube(cube)
        description = interpret(cards_of(cube))
        start, step = np.array([regular(cube[dim]) for dim in reversed(DIMS)]).T
        wcs = description.wcs.deepcopy()
        wcs.wcs.crpix = (wcs.wcs.crpix - 1 - start) / step + 1
        wcs.wcs.pc, wcs.wcs.cdelt = wcs.wcs.get_pc() * step / step[:, None], wcs.wcs.get_cdelt() * step
        wcs.array_shape = cube.shape
        wcs.wcs.set()
        beams = None
        if BEAM_COORDS[0] in cube.coords:
            beams = np.stack([cube[name].values for name in BEAM_COORDS], axis=1)
        elif description.beam:
            beams = np.tile(description.beam, (cube.shape[0], 1))
        text = str(cube.attrs.get("units", description.unit))
        unit = parse_unit(text) if text else None
        notes = (*cube[HEADER].attrs.get("notes", ()), *description.notes)
        if unit is not None and unit.is_equivalent(u.Jy):
            if beams is not None:
                unit = None  # pipelines write Jy for both Jy/beam and Jy/pixel
            elif not description.is_optical:
                notes += (f"took {unit} as per pixel, since there is no beam (--unit and --beam override)",)
        if (binning := abs(step[0] * step[1])) > 1:
            notes += (f"took each pixel as the mean of {binning:g} of the header's: divide a sum by that",)
        stated = description.faults, description.quantised, description.is_optical, description.seeing
        return cls(cube.shape, wcs, beams, unit, binning, notes, *stated)

    @property
    def domain(self) -> str:
        """Which half of cubeflow searches the cube: "radio" or "optical"."""
        return "optical" if self.is_optical else "radio"

    @property
    def beam(self) -> "radio_beam.Beam | None":
        """The beam, or the median one if it varies with channel."""
        from radio_beam import Beam  # slow to import

        if self.beams is None:
            return None
        major, minor, angle = np.median(self.beams, axis=0)
        return Beam(max(major, minor) * u.arcsec, min(major, minor) * u.arcsec, angle * u.deg)

    @property
    def header(self) -> fits.Header:
        """A FITS header for the cube as it is now."""
        header = fits.Header({"NAXIS": 3, **{f"NAXIS{3 - axis}": self.shape[axis] for axis in (2, 1, 0)}})
        header.update(self.wcs.to_header())
        if self.unit is not None:
            header["BUNIT"] = self.unit.to_string()
        if (beam := self.beam) is not None:
            header.update(beam.to_header_keywords())
        if self.seeing is not None:
            header.update(self.seeing.cards())
        return header

    def check(self) -> None:
        """Raise now what a search would raise later, for an impossible beam or axis."""
        _ = self.typical_channel_kms, self.beam_covariance

    @property
    def gaps(self) -> list[str]:
        """What the header leaves unknown, what follows, and how to supply it."""
        per_beam = self.unit is not None and self.unit.is_equivalent(u.Jy / u.beam)
        known = (u.Jy / u.beam, u.Jy / u.pix, u.Jy / u.sr, u.Jy, u.K)
        missing = {
            _NO_SKY: not self.wcs.has_celestial,
            f"no spectral coordinate: templates take channels as {NOMINAL_CHANNEL_KMS:g} km/s, and fluxes "
            "and widths are masked (--card CTYPE3=... supplies it)": not self.spectral_type,
            f"no beam: templates follow the noise's correlation, and {'fluxes and ' * per_beam}"
            "sizes are masked (--beam supplies it)": self.beams is None,
            "no rest frequency: velocities or frequencies, and HI sizes, are masked "
            "(--rest-frequency supplies it)": self.rest_hz is None,
            "the unit is not known to be per beam, per pixel or a brightness: fluxes are masked "
            "(--unit supplies it)": (self.unit is None or not self.unit.is_equivalent(known)),
        }
        if self.is_optical:
            return [] if self.wcs.has_celestial else [f"{_NO_SKY}; pixels are taken as 0.2 arcsec"]
        return [text for text, applies in missing.items() if applies]

    def announce(self) -> None:
        """Log what was assumed of the header, and what it lacks."""
        for note in self.notes:
            log.info(note)
        for gap in self.gaps:
            log.warning(gap)

    @property
    def sky_frame(self) -> str:
        """The reference frame of equatorial coordinates, such as "FK5 2000"."""
        equinox = self.wcs.wcs.equinox
        return f"{self.wcs.wcs.radesys} {equinox:g}" if np.isfinite(equinox) else str(self.wcs.wcs.radesys)

    @cached_property
    def arcsec_per_pixel(self) -> np.ndarray | None:
        """The matrix that takes an offset (x, y) in pixels to (east, north) in arcsec, at the centre."""
        if not self.wcs.has_celestial:
            return None
        (matrix,) = self.sky_matrices(np.array([self.shape[2] - 1]) / 2, np.array([self.shape[1] - 1]) / 2)
        if not np.isfinite(matrix).all() or not np.linalg.svdvals(matrix)[1] > 1e-9:
            raise CubeflowError(
                "the pixels have no size on the sky: check CDELT, and override it with --card"
            )
        return matrix

    def sky_matrices(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """`arcsec_per_pixel` at each position, shape (n, 2, 2). It differs across a wide field."""
        world = self.wcs.celestial.wcs_pix2world(x[:, None] + [0, 1, 0], y[:, None] + [0, 0, 1], 0)
        lon, lat = np.radians(world)
        turn, lat0, lat = lon[:, 1:] - lon[:, :1], lat[:, :1], lat[:, 1:]
        east = np.cos(lat) * np.sin(turn)
        north = np.sin(lat) * np.cos(lat0) - np.cos(lat) * np.sin(lat0) * np.cos(turn)
        local = 3600 * np.degrees(np.stack([east, north], axis=1))
        return np.where(np.isfinite(local), local, 3600 * self.wcs.celestial.pixel_scale_matrix)

    @cached_property
    def beam_covariance(self) -> np.ndarray | None:
        """The median beam as a Gaussian's covariance in pixels², axes (y, x)."""
        if self.beams is None or self.arcsec_per_pixel is None:
            return None
        beam, pixel = np.median(self.beams, axis=0), np.linalg.svdvals(self.arcsec_per_pixel)
        short, long = beam[:2].min() / pixel[0], beam[:2].max() / pixel[1]
        if long > BEAM_PIXELS[1] or not short * self.pixel_binning**0.5 >= BEAM_PIXELS[0]:
            raise CubeflowError(
                f"the beam is {long if long > BEAM_PIXELS[1] else short:.3g} pixels wide, outside "
                f"{BEAM_PIXELS[0]} to {BEAM_PIXELS[1]}: BMAJ and BMIN are in degrees, and --beam, which "
                "overrides them, in arcsec"
            )
        to_pixels = np.linalg.inv(self.arcsec_per_pixel)[::-1]
        return to_pixels @ beam_on_sky(*beam) @ to_pixels.T

    @property
    def spectral_type(self) -> str:
        """The FITS type of the spectral axis, such as FREQ or VRAD; empty for bare channels."""
        return str(self.wcs.wcs.ctype[2][:4])

    @property
    def rest_hz(self) -> float | None:
        """The line's rest frequency."""
        return float(self.wcs.wcs.restfrq) or None

    @property
    def is_hi(self) -> bool:
        """Whether the rest frequency is that of the 21 cm line."""
        return self.rest_hz is not None and abs(self.rest_hz / HI_HZ - 1) < 1e-3

    def spectral(self, z: Any) -> np.ndarray:
        """The spectral coordinate, in SI units."""
        x, y = self.wcs.wcs.crpix[:2] - 1
        return self.wcs.wcs_pix2world(x, y, np.asarray(z, float), 0)[2]

    def wavelength(self, z: Any) -> np.ndarray:
        """Of an optical cube, in Å, in air or in vacuum as its axis is."""
        return 1e10 * self.spectral(z)

    def vacuum_wavelength(self, z: Any) -> np.ndarray:
        """Of an optical cube, in Å."""
        return air_to_vacuum(self.wavelength(z)) if self.spectral_type == "AWAV" else self.wavelength(z)

    def frequency_ratio(self, z: Any) -> np.ndarray:
        """The observed over the rest frequency; NaN if unknown."""
        value, kind = self.spectral(z), self.spectral_type
        if kind in _ABSOLUTE:
            return self.frequency(z) / (self.rest_hz or np.nan)
        beta = value if kind in ("ZOPT", "BETA") else value / (1000 * C_KMS)
        if kind in ("VOPT", "ZOPT"):
            return 1 / (1 + beta)
        if kind in ("VELO", "BETA"):
            return np.sqrt((1 - beta) / (1 + beta))
        return 1 - beta if kind == "VRAD" else value * np.nan

    def frequency(self, z: Any) -> np.ndarray:
        """The observed frequency in Hz; NaN if unknown."""
        if (kind := self.spectral_type) in _ABSOLUTE:
            values = 1e-10 * self.vacuum_wavelength(z) if kind == "AWAV" else self.spectral(z)
            return u.Quantity(values, SI_UNITS[kind]).to_value(u.Hz, u.spectral())
        return self.frequency_ratio(z) * (self.rest_hz or np.nan)

    def channel_kms(self, z: Any) -> np.ndarray:
        """The channel step in the source's rest frame, positive if redshift rises with z; NaN if unknown."""
        measure = self.frequency if self.spectral_type in _ABSOLUTE else self.frequency_ratio
        z = np.asarray(z, float)
        with np.errstate(invalid="ignore", divide="ignore"):
            return C_KMS * np.log(measure(z - 0.5) / measure(z + 0.5))

    @cached_property
    def typical_channel_kms(self) -> float:
        """The width of the central channel, from which templates take their sizes."""
        if self.faults:  # every search asks for this first
            raise CubeflowError(self.faults[0])
        if not self.spectral_type:
            return NOMINAL_CHANNEL_KMS
        z = np.array([self.shape[0] - 1, 0, 2 * self.shape[0] - 2]) / 2
        with np.errstate(all="ignore"):
            widths, lowest = abs(self.channel_kms(z)), self.frequency(z).min()
        if not ((widths > _FINEST_KMS) & (widths < C_KMS)).all() or lowest < 1e6:
            raise CubeflowError(
                f"the {self.spectral_type} axis has unphysical values, such as {self.spectral(0):g} in SI "
                "units: check its unit and step, and override them with --card"
            )
        return float(widths[0])


def beam_on_sky(major: float, minor: float, angle: float) -> np.ndarray:
    """A beam's Gaussian covariance in (east, north), from its FWHMs and position angle in degrees."""
    sin, cos = np.sin(np.radians(angle)), np.cos(np.radians(angle))
    axes = np.array([[sin, cos], [cos, -sin]])
    return axes @ np.diag([major**2, minor**2]) @ axes.T / (8 * np.log(2))
