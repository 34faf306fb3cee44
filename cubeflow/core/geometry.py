"""A cube's coordinates, beam and units, as they are after any slicing or binning."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.wcs import WCS

from cubeflow.core.beams import usable_beams
from cubeflow.core.channels import Channels
from cubeflow.core.cube import BEAM_COORDS, DIMS, HEADER, as_cube, cards_of, regular
from cubeflow.core.curves import Curve
from cubeflow.core.errors import CubeflowError
from cubeflow.core.header import spectral_table
from cubeflow.core.header.cards import LSF, MOSAIC, override
from cubeflow.core.header.interpret import interpret
from cubeflow.core.instruments import Instrument
from cubeflow.core.quantities import C_KMS, parse_unit
from cubeflow.core.seeing import Seeing

if TYPE_CHECKING:
    import radio_beam

log = logging.getLogger("cubeflow")
NOMINAL_CHANNEL_KMS = 10.0  # sizes the templates when the cube has no spectral coordinate
BEAM_PIXELS = (0.2, 100)
_FINEST_KMS = 1e-3
_FLUX_DOUBT = 0.005  # a share of the flux that is worth a note
_NO_SKY = "no sky coordinates: positions are in pixels only (--card CTYPE1=... supplies them)"


@dataclass(frozen=True)
class Geometry(Channels):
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
    is_pointing : bool
        Whether values are per beam in one pointing, whose beam covers the same pixels everywhere.
        A mosaic's covers the same solid angle.
    instrument : Instrument
        Of an optical cube. Its `name` is empty if it is not known.
    lsf : Curve or None
        The FWHM of an unresolved line, in Å.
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
    is_pointing: bool
    instrument: Instrument
    lsf: Curve | None

    @classmethod
    def of(cls, cube: Any) -> Self:
        """Derive the geometry from a cube's header and index coordinates."""
        cube = as_cube(cube)
        description = interpret(cards_of(cube))
        start, step = np.array([regular(cube[dim]) for dim in reversed(DIMS)]).T
        wcs = description.wcs.deepcopy()
        wcs.wcs.crpix = (wcs.wcs.crpix - 1 - start) / step + 1
        wcs.wcs.pc, wcs.wcs.cdelt = wcs.wcs.get_pc() * step / step[:, None], wcs.wcs.get_cdelt() * step
        if description.table is not None:
            channels = start[2] + step[2] * np.arange(max(len(cube), 2))
            wcs = spectral_table.tabulated(wcs.to_header(), description.spectral(channels))
        wcs.array_shape = cube.shape
        wcs.wcs.set()
        beams = None
        if all(name in cube.coords for name in BEAM_COORDS):
            beams = np.stack([np.broadcast_to(cube[name], len(cube)) for name in BEAM_COORDS], axis=1)
            beams = beams if np.isfinite(beams).all() else usable_beams(beams)  # as after `pad`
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
        faults = description.faults
        if description.table is not None and not spectral_table.is_smooth(description.spectral(channels)):
            faults += ("the table of the spectral axis has a gap: search each side of it as a slice",)
        stated = faults, description.quantised, description.is_optical, description.seeing
        is_per_beam = unit is not None and unit.is_equivalent(u.Jy / u.beam)
        notes += _pointing_notes(wcs, description.is_pointing) if is_per_beam else ()
        rest = is_per_beam and description.is_pointing, description.instrument, description.lsf
        return cls(cube.shape, wcs, beams, unit, binning, notes, *stated, *rest)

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
        if self.lsf is not None:
            header[LSF] = str(self.lsf)
        if self.is_pointing:
            header[MOSAIC] = False
        if self.table is not None:
            header[spectral_table.CARD] = spectral_table.packed(self.table)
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
        """`arcsec_per_pixel` at each position, shape (n, 2, 2). It differs across a wide field.

        In one pointing it only turns with the direction of north: lengths are those in the plane of the
        projection, in which the beam is stated.
        """
        local = _local_matrices(self.wcs, x, y)
        if not self.is_pointing:
            return local
        plane = 3600 * self.wcs.celestial.pixel_scale_matrix
        left, _, right = np.linalg.svd(local @ np.linalg.inv(plane))
        return left @ right @ plane  # the polar decomposition's rotation, without its stretch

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


def _local_matrices(wcs: WCS, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    sky = wcs.celestial
    lon, lat = np.radians(sky.wcs_pix2world(x[:, None] + [0, 1, 0], y[:, None] + [0, 0, 1], 0))
    turn, lat0, lat = lon[:, 1:] - lon[:, :1], lat[:, :1], lat[:, 1:]
    east = np.cos(lat) * np.sin(turn)
    north = np.sin(lat) * np.cos(lat0) - np.cos(lat) * np.sin(lat0) * np.cos(turn)
    local = 3600 * np.degrees(np.stack([east, north], axis=1))
    return np.where(np.isfinite(local), local, 3600 * sky.pixel_scale_matrix)


def _pointing_notes(wcs: WCS, is_pointing: bool) -> tuple[str, ...]:
    """Whether a SIN cube was taken for a pointing or a mosaic, if fluxes at a corner depend on that."""
    if not wcs.wcs.ctype[0].endswith("-SIN"):
        return ()
    x, y = np.multiply([[0, 1, 0, 1], [0, 0, 1, 1]], np.subtract(wcs.pixel_shape[:2], 1)[:, None])
    with np.errstate(all="ignore"):
        areas = np.linalg.det(_local_matrices(wcs, x, y)) / np.linalg.det(
            3600 * wcs.pixel_scale_matrix[:2, :2]
        )
    if not (most := abs(areas - 1).max()) > _FLUX_DOUBT:
        return ()
    taken, other = ("one pointing", "a mosaic") if is_pointing else ("a mosaic", "one pointing")
    remedy = override(MOSAIC, "T" if is_pointing else "F")
    return (f"took the cube as {taken}: in {other}, fluxes would differ by up to {most:.1%} {remedy}",)


def beam_on_sky(major: float, minor: float, angle: float) -> np.ndarray:
    """A beam's Gaussian covariance in (east, north), from its FWHMs and position angle in degrees."""
    sin, cos = np.sin(np.radians(angle)), np.cos(np.radians(angle))
    axes = np.array([[sin, cos], [cos, -sin]])
    return axes @ np.diag([major**2, minor**2]) @ axes.T / (8 * np.log(2))
