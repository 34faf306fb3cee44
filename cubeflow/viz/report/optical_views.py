"""What the report shows of an optical source: images, and its spectrum with a model for each redshift."""

from typing import Any

import numpy as np
from astropy.table import Row, Table
from scipy import ndimage

from cubeflow.core.line_list import REST, centroid_of
from cubeflow.core.quantities import wavelength_text
from cubeflow.core.spectral_axis import SpectralAxis, unit_label
from cubeflow.io.sky_image import SkyImage
from cubeflow.optical.products.writer import OpticalProducts
from cubeflow.radio.products.moment_maps import shrink
from cubeflow.run.result import Result
from cubeflow.viz import optical_pictures
from cubeflow.viz.report import sky
from cubeflow.viz.report.packing import Detail, Rounded, axis_of, bins_for, pack, short

SOLUTIONS = ("redshift", "redshift_2", "redshift_3")
_MOST_BANDS = 3
_VISIBLE = 0.1  # σ
# The lines that most often settle a redshift, roughly in that order.
_STRONG = (
    *("Halpha", "[OIII]5007", "[OII]3727", "Lyalpha", "Hbeta", "[OIII]4959", "[NII]6583", "CIII]1908"),
    *("CIV1549", "MgII2796", "[SII]6716", "[NeIII]3869", "Hgamma", "HeII1640", "[SIII]9531", "HeI10830"),
    *("Pabeta", "Paalpha", "Brgamma", "H2_1-0S(1)", "Bralpha", "[NeII]12.8um", "[NeIII]15.6um"),
)
# Absorption by stars and by interstellar gas, in Å and in vacuum.
_ABSORPTION = {
    **{"CaII K": 3934.78, "CaII H": 3969.59, "G band": 4305.6, "Mg b": 5176.7, "Na D": 5894.6},
    **{"CaII8498": 8500.4, "CaII8542": 8544.4, "CaII8662": 8664.5, "MgI2852": 2852.96},
    **{
        "FeII2600": 2600.17,
        "FeII2587": 2586.65,
        "FeII2383": 2382.76,
        "FeII2374": 2374.46,
        "FeII2344": 2344.21,
    },
    **{"AlII1671": 1670.79, "SiII1527": 1526.71, "CII1335": 1334.53, "OI1302": 1302.17, "SiII1260": 1260.42},
}


def expected_lines() -> list[dict[str, Any]]:
    """Every line that the page marks at a redshift, the most telling first."""
    emission = [
        {"name": name, "rest": centroid_of(name), "members": REST[name], "strong": name in _STRONG}
        for name in dict.fromkeys((*_STRONG, *REST))
    ]
    absorption = [
        {"name": name, "rest": rest, "members": [rest], "absorption": True}
        for name, rest in _ABSORPTION.items()
    ]
    return emission[: len(_STRONG)] + absorption + emission[len(_STRONG) :]


class OpticalViews:
    """Those of the sources in one cube: see `CubeViews`."""

    def __init__(self, result: Result, image: SkyImage | None) -> None:
        self.image = image
        self.maker, self.noise, self.geometry = result.product_maker(), result.noise, result.geometry
        self.axis, self.shown = SpectralAxis.of(self.geometry), optical_pictures.shown_axis(self.geometry)
        self.vacuum = self.geometry.vacuum_wavelength(np.arange(len(self.axis.values)))

    def field(self) -> np.ndarray:
        return optical_pictures.white_light(self.noise)

    def views(self, table: Table, detail: Detail, is_absorption: bool) -> list[str]:
        frames = sky.frames_of(self.geometry, table)
        return [
            self._view(products, table[products.row], frames[products.row], detail)
            for batch in self.maker.batches(table)
            for products in batch
        ]

    def model(self, table: Table, redshift: float, detail: Detail) -> str:
        """The model of the spectrum of a table's one row at any redshift, packed."""
        return pack(self._model(self.maker.cut(table), table[0], redshift, detail))

    def _view(self, products: OpticalProducts, row: Row, frame: dict[str, Any], detail: Detail) -> str:
        noise, lines = self.noise, self.maker.lines[products.lines]
        factor = bins_for(max(products.box.shape[1:]), detail.side)
        unit = unit_label(self.geometry.unit)

        def picture(title: str, image: np.ndarray, unit: str, **more: Any) -> dict[str, Any]:
            values = Rounded.noisy(shrink(optical_pictures.smoothed(image, noise), (factor, factor)), detail)
            return {"kind": "sum", "title": title, "unit": unit, "image": values, **more}

        bands = list(zip(lines, products.bands, strict=True))[: _MOST_BANDS if detail.channels else 1]
        maps = [
            picture(wavelength_text(line["wavelength"]), band[0], unit.removesuffix("/Å"))
            for line, band in bands
        ]
        maps.insert(len(maps[:1]), picture("White light", products.white[0], unit))
        if self.image is not None and detail.image_side:
            maps.insert(2, sky.image_map(self.image, self.geometry, products.box, detail.image_side))
        if detail.channels and len(lines) and optical_pictures.is_resolved(row):
            maps[2:2] = self._velocity_maps(products, row, factor)
        seeing = float(noise.moffat(noise.shape[0] // 2)[0]) * noise.sampling.pixel
        return pack(
            {
                "frame": sky.within(frame, products.box)
                | {"scale": factor, "beam": short(seeing, seeing, 0)},
                "sign": 1,
                "bin": 1,
                "outline": shrink(optical_pictures.around(products, row, noise), (factor, factor)) >= 0.5,
                "maps": maps,
                "spectrum": self._spectrum(products, row, detail) | {"unit": unit},
            }
        )

    def _velocity_maps(self, products: OpticalProducts, row: Row, factor: int) -> list[dict[str, Any]]:
        """Of the strongest line."""
        maps = self.maker.masked.maps(row.table[[row.index]], products, [0])[0].maps
        shown = ("velocity", "Velocity field", "moment1"), ("dispersion", "Dispersion", "dispersion")
        return [
            {"kind": kind, "title": title, "unit": "km/s", "image": shrink(maps[name], (factor, factor))}
            for kind, title, name in shown
        ]

    def _spectrum(self, products: OpticalProducts, row: Row, detail: Detail) -> dict[str, Any]:
        (flux, error), factor = products.spectrum, self._binning(detail)
        redshifts = [float(np.ma.filled(row[name], np.nan)) for name in SOLUTIONS if name in row.colnames]
        return {
            "x": axis_of(self._binned(self.axis.values, detail)),
            "vacuum": axis_of(self._binned(self.vacuum, detail)),
            "label": self.shown.label.replace("(um)", "(µm)"),
            "perUnit": self.shown.unit.to(self.axis.unit),
            "flux": Rounded.noisy(self._binned(flux, detail), detail),
            "error": Rounded.errors(np.sqrt(self._binned(error**2, detail) / factor)),
            "models": [
                self._model(products, row, redshift, detail)
                for redshift in redshifts[: detail.models]
                if np.isfinite(redshift)
            ],
        }

    def _model(self, products: OpticalProducts, row: Row, redshift: float, detail: Detail) -> dict[str, Any]:
        from cubeflow.optical.measure.spectrum_fit import fit_row  # slow to import

        flux, error = products.spectrum
        fit = fit_row(self.noise, flux, error, row, redshift=redshift)
        # The fit also holds peaks that the redshift does not explain, with which any would look right.
        peaks, _ = ndimage.label(fit.model - fit.continuum > _VISIBLE * np.nanmedian(error))
        planes = [round(line["z"]) for line in fit.lines if line["name"]]
        is_explained = np.isin(peaks, [0, *peaks[np.clip(planes, 0, len(peaks) - 1).astype(int)]])
        model = np.where(is_explained, fit.model, fit.continuum)
        return {
            "redshift": redshift,
            "flux": Rounded(self._binned(model, detail), Rounded.errors(error).step),
        }

    def _binning(self, detail: Detail) -> int:
        return bins_for(len(self.vacuum), detail.planes)

    def _binned(self, values: np.ndarray, detail: Detail) -> np.ndarray:
        """Whole bins only, so that the wavelengths keep an even step."""
        factor = self._binning(detail)
        return shrink(values[: len(values) // factor * factor], (factor,))
