"""Choose, for each source, between the regressor's measurements and the mask's."""

import numpy as np
from astropy.table import Table

from cubeflow.core.catalog import Flag
from cubeflow.core.geometry import Geometry
from cubeflow.radio.noise.model import beam_pixels

_BRIGHT = 20  # in signal-to-noise ratio; from here a mask gives the better flux, position and width
_SECURE = 8  # from here a mask holds the whole source, and can check the regressor
_BRIGHTEST = 80
_LARGEST_BEAMS, _LARGEST_FWHM_BEAMS = 9, 6
_NARROWEST_KMS, _WIDEST_KMS = 45, 900
_DISAGREEMENT = 4  # errors between the two measurements, beyond which the source is no lone disc
# An error above these is over 0.7 of the training population's own scatter.
_PRIOR_WIDTH, _PRIOR_INCLINATION, _PRIOR_PA = 0.3, 15, 60
_SHAPE = ("hi_size", "inclination", "pa")
_REST = ("x", "y", "z", "flux", "w20")


def choose_measurements(
    values: dict[str, np.ndarray], peaks: Table, geometry: Geometry
) -> dict[str, np.ndarray]:
    """The columns that change, given the mask's `values` and any that `regress_peaks` added to `peaks`."""
    chosen = {"flux_mask": values["flux"], "flux_mask_err": values["flux_err"]}
    chosen["measured_by"], flag = np.full(len(peaks), "mask"), values["flag"].astype(int)
    if "flux_net" not in peaks.colnames:
        return chosen | {"flag": flag | Flag.OUT_OF_RANGE * bool(peaks.meta.get("out_of_range"))}
    net = {
        f"{name}{end}": np.asarray(peaks[f"{name}_net{end}"], float)
        for name in (*_SHAPE, *_REST)
        for end in ("", "_err")
    }
    # The regressor allows for what lies beyond an edge, and the mask does not.
    cut = flag & (Flag.SKY_EDGE | Flag.BAND_EDGE) > 0
    known = _in_range(values, net, cut, geometry)
    precise = cut | (values["snr"] < _SECURE) | ~(values["flux_err"] < net["flux_err"])
    faint = known & precise & (values["snr"] < _BRIGHT)
    for name in net:
        use = known if name.removesuffix("_err") in _SHAPE else faint
        if name.startswith("hi_size"):  # it is set by a surface density
            use = use & geometry.is_hi & np.isfinite(values["flux"])
        chosen[name] = np.where(use, net[name], values[name])
    for name in ("w50", "w50_err"):  # the mask gives the line's shape, and the regressor its scale
        chosen[name] = values[name] * np.where(faint, net["w20"] / values["w20"], 1)
    sky = (
        geometry.sky_matrices(values["x"], values["y"]) ** 2
        @ np.stack([net["x_err"], net["y_err"]], 1)[..., None] ** 2
    )
    for name, variance in zip(("east_err", "north_err"), sky[..., 0].T, strict=True):
        chosen[name] = np.where(faint, np.sqrt(variance), values[name])
    raised = {
        Flag.OUT_OF_RANGE: ~known,
        Flag.PRIOR_SIZE: known & (flag & Flag.UNRESOLVED > 0) & geometry.is_hi,
        Flag.PRIOR_WIDTH: faint & (net["w20_err"] > _PRIOR_WIDTH * net["w20"]),
        Flag.PRIOR_INCLINATION: known & (net["inclination_err"] > _PRIOR_INCLINATION),
        Flag.PRIOR_PA: known & (net["pa_err"] > _PRIOR_PA),
    }
    return chosen | {
        "flag": flag + sum(bit * where for bit, where in raised.items()),
        "measured_by": np.where(faint, "net", "mask"),
        **{f"flux_net{end}": np.where(known, net[f"flux{end}"], np.nan) for end in ("", "_err")},
    }


def _in_range(
    values: dict[str, np.ndarray], net: dict[str, np.ndarray], cut: np.ndarray, geometry: Geometry
) -> np.ndarray:
    beam = beam_pixels(np.asarray(geometry.beam_covariance))
    arcsec = beam * np.sqrt(abs(np.linalg.det(np.asarray(geometry.arcsec_per_pixel))))
    surplus = {
        name: (values[name] - net[name]) / np.hypot(values[f"{name}_err"], net[f"{name}_err"])
        for name in _REST
    }
    differs = np.any([abs(each) > _DISAGREEMENT for each in surplus.values()], axis=0)
    secure, large = (
        values["snr"] > _SECURE,
        values["major"] - values["major_err"] > _LARGEST_FWHM_BEAMS * arcsec,
    )
    outside = [
        values["snr"] > _BRIGHTEST,
        (net["hi_size"] > _LARGEST_BEAMS * arcsec) | (secure & large),
        (net["w20"] > _WIDEST_KMS) | ((values["w20"] < _NARROWEST_KMS) & (net["w20"] < 2 * _NARROWEST_KMS)),
        (surplus["flux"] > _DISAGREEMENT - secure) | (secure & differs & ~cut),
        ~np.isfinite(net["x"]),
        *(
            (net[axis] < -0.5) | (net[axis] > size - 0.5)
            for axis, size in zip("zyx", geometry.shape, strict=True)
        ),
    ]
    return ~np.any(outside, axis=0)
