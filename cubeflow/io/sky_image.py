"""A user's image of the sky, such as an optical one, resampled on any other grid."""

import math
import os
import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from astropy.io import fits
from astropy.wcs import WCS
from astropy.wcs.utils import proj_plane_pixel_area
from scipy import ndimage

from cubeflow.core.errors import CubeflowError
from cubeflow.core.header.cards import mended
from cubeflow.core.sky_frames import sky_frame_named
from cubeflow.io.casa.reader import CasaImage, is_casa, open_image
from cubeflow.io.fits.hdus import padded
from cubeflow.io.fits.opening import data_end, open_hdus, packing_of, quiet_hdus, unpacked
from cubeflow.io.storage.location import Location
from cubeflow.io.storage.outage import cannot

_MOST_BANDS = 16  # more planes than this are a cube
_NO_IMAGE = f"it holds no image with sky coordinates and at most {_MOST_BANDS} bands"
_STRIP_PIXELS = 2**22  # read at a time


@dataclass(frozen=True)
class SkyImage:
    """An image with sky coordinates. Only the parts that are asked for are read.

    Attributes
    ----------
    wcs : astropy.wcs.WCS
    shape : (y, x)
    """

    wcs: WCS
    shape: tuple[int, int]
    source: (
        Any  # an array, a CasaImage, or a file as (its place, its HDU, how it is packed, where its data end)
    )

    @classmethod
    def open(cls, image: Any) -> Self:
        """Read an image's header.

        Parameters
        ----------
        image : path, URL, image HDU or (array, WCS)
            A CASA image, or the first in a FITS file that has sky coordinates. Several bands are averaged.

        Returns
        -------
        SkyImage
        """
        if isinstance(image, cls):
            return image
        if isinstance(image, str | os.PathLike):
            place = Location(image)
            try:
                return cls._of_file(place)
            except OSError as error:
                raise cannot(place, "read it", error) from None
            except CubeflowError as error:
                raise error.about(place) from None
        if isinstance(image, tuple) and len(image) == 2:
            data, header = image
        else:
            data, header = getattr(image, "data", None), getattr(image, "header", getattr(image, "wcs", None))
        if not _is_image(np.shape(data)) or (wcs := _sky_wcs(header)) is None:
            raise CubeflowError("an image must be a FITS file, an HDU or (array, WCS), with sky coordinates")
        return cls(wcs, np.shape(data)[-2:], np.asarray(data))

    @classmethod
    def _of_file(cls, place: Location) -> Self:
        if is_casa(place):
            image, header, *_ = open_image(place)
            if _is_image(shape := image.voxels.shape) and (wcs := _sky_wcs(header)):
                return cls(wcs, (shape[-2], shape[-1]), image)
            raise CubeflowError(_NO_IMAGE)
        with quiet_hdus(place, packing := packing_of(place)) as hdus:
            for index, hdu in enumerate(hdus):
                if hdu.is_image and _is_image(hdu.shape) and (wcs := _sky_wcs(hdu.header, hdus)):
                    return cls(wcs, hdu.shape[-2:], (place, index, packing, padded(data_end(hdu))))
        raise CubeflowError(_NO_IMAGE)

    @property
    def pixel_arcsec(self) -> float:
        """The side of a pixel."""
        return float(3600 * np.sqrt(proj_plane_pixel_area(self.wcs)))

    def on(self, wcs: WCS, shape: tuple[int, ...]) -> np.ndarray | None:
        """The image on another grid. Where that is coarser, pixels are averaged first.

        Parameters
        ----------
        wcs : astropy.wcs.WCS
            In any frame and projection.
        shape : (y, x)

        Returns
        -------
        array or None
            NaN beyond the image, and None if the grid lies wholly beyond it.
        """
        if not wcs.has_celestial:
            return None
        places = self._pixels_of(wcs.celestial, shape)
        inside = ((places >= -0.5) & (places <= np.reshape(self.shape, (2, 1, 1)) - 0.5)).all(0)
        if not inside.any():
            return None
        places = places[:, inside]
        factor = max(int(3600 * np.sqrt(proj_plane_pixel_area(wcs.celestial)) / self.pixel_arcsec), 1)
        start = np.maximum(places.min(1) // factor - 1, 0).astype(int) * factor
        stop = np.minimum((places.max(1) // factor + 2).astype(int) * factor, self.shape)
        cells = (places - start[:, None] + 0.5) / factor - 0.5
        resampled = np.full(shape, np.nan, "float32")
        binned = self._binned(start.tolist(), stop.tolist(), factor)
        resampled[inside] = ndimage.map_coordinates(binned, cells, order=1, mode="nearest")
        return resampled

    def _pixels_of(self, wcs: WCS, shape: tuple[int, ...]) -> np.ndarray:
        """The image's (y, x) of each pixel of a grid; NaN on the far side of the sky."""
        from astropy.coordinates import SkyCoord  # slow to import

        world = wcs.wcs_pix2world(*np.indices(shape)[::-1], 0)
        lon, lat = world[wcs.wcs.lng], world[wcs.wcs.lat]
        if (theirs := _frame_name(wcs)) != (ours := _frame_name(self.wcs)):
            sky = SkyCoord(lon, lat, unit="deg", frame=_frame(theirs))
            sky = sky.transform_to(_frame(ours), merge_attributes=False).spherical
            lon, lat = sky.lon.deg, sky.lat.deg
        world = (lon, lat) if self.wcs.wcs.lng == 0 else (lat, lon)
        # Far beyond an image its distortion folds back on itself, so it is applied only near it.
        places = np.array(self.wcs.wcs_world2pix(*world, 0))[::-1]
        near = (abs(places / np.reshape(self.shape, (2, 1, 1)) - 0.5) < 0.6).all(0)
        if self.wcs.has_distortion and near.any():
            places[::-1, near] = self.wcs.all_world2pix(world[0][near], world[1][near], 0, quiet=True)
        return places

    def _binned(self, start: list[int], stop: list[int], factor: int) -> np.ndarray:
        """The mean over the bands and over cells of `factor` pixels."""
        rows = factor * max(_STRIP_PIXELS // (factor * (stop[1] - start[1])), 1)
        strips = []
        for first in range(start[0], stop[0], rows):
            part = self._read((..., slice(first, min(first + rows, stop[0])), slice(start[1], stop[1])))
            part = np.asarray(part, "float32").reshape(-1, *part.shape[-2:])
            total, count = np.nansum(part, 0), np.isfinite(part).sum(0)
            for axis in (0, 1):
                edges = np.arange(0, total.shape[axis], factor)
                total, count = np.add.reduceat(total, edges, axis), np.add.reduceat(count, edges, axis)
            strips.append(total / np.where(count, count, np.nan))
        return np.concatenate(strips)

    def _read(self, index: tuple[Any, ...]) -> np.ndarray:
        if isinstance(self.source, np.ndarray):
            return self.source[index]
        if isinstance(self.source, CasaImage):
            return self.source.read([*(slice(0, size) for size in self.source.voxels.shape[:-2]), *index[1:]])
        place, number, packing, end = self.source
        if packing:
            place = Location(unpacked(place, packing, str(place.stamp()), end).name)
        with open_hdus(place, scale=True) as hdus:
            return np.array(hdus[number].section[index])


def _is_image(shape: tuple[int, ...]) -> bool:
    return len(shape) >= 2 and min(shape) > 0 and math.prod(shape[:-2]) <= _MOST_BANDS


def _sky_wcs(header: Any, hdus: fits.HDUList | None = None) -> WCS | None:
    """Of the first two axes, if those are on the sky."""
    if isinstance(header, fits.Header):
        try:
            with warnings.catch_warnings(action="ignore"):
                header = WCS(mended(header), hdus, naxis=2)
        except (ValueError, KeyError, MemoryError):  # wcslib reports bad headers as any of these
            return None
    return header.celestial if isinstance(header, WCS) and header.has_celestial else None


def _frame_name(wcs: WCS) -> str:
    """As `sky_frame_named` takes it."""
    kind, equinox = wcs.wcs.lngtyp.strip(), wcs.wcs.equinox
    frame = f"{wcs.wcs.radesys} {equinox:g}" if np.isfinite(equinox) else str(wcs.wcs.radesys)
    return {"RA": frame, "ELON": f"ELON {frame}"}.get(kind, kind)


def _frame(name: str) -> Any:
    if (frame := sky_frame_named(name)) is None:
        raise CubeflowError(f"the image and the cube cannot be aligned, since the frame {name} is not known")
    return frame
