"""Choose, for each source, between the regressor's measurements and the mask's.

The two measure the same source, so they must agree within their errors. If they do not, the source
is unlike the regressor's training, and the mask, which assumes nothing, stands. If they do, the
one with the smaller relative error in flux gives the position, flux and width. For both purposes the mask's
errors include what it may have missed beyond an edge, in blanks or below the clip.
"""

import numpy as np
from astropy.table import Table
from scipy import special

from cubeflow.core.catalog import Flag
from cubeflow.core.geometry import Geometry
from cubeflow.radio.measure.tuning import (
    CLIPPED_SNR,
    CONTRADICTION,
    PRIOR_INCLINATION,
    PRIOR_PA,
    PRIOR_WIDTH,
    REGRESSOR_ERROR,
    SIGNIFICANT,
)
from cubeflow.radio.networks.interface import COARSE, FINE

Values = dict[str, np.ndarray]

_SHAPE = ("hi_size", "inclination", "pa")
_SHARED = ("x", "y", "z", "flux", "w20")


def choose_measurements(values: Values, peaks: Table, geometry: Geometry) -> Values:
    """The columns that change, given the mask's `values` and any that earlier stages added to `peaks`."""
    chosen = {"flux": values["flux"], "flux_err": values["flux_err"], "flag": values["flag"].astype(int)}
    chosen |= {"flux_mask": values["flux"], "flux_mask_err": values["flux_err"]}
    chosen["measured_by"] = np.full(len(peaks), "mask")
    if "flux_net" in peaks.colnames:
        chosen |= _with_regressor(values, peaks, geometry)
    elif peaks.meta.get("out_of_range"):
        chosen["flag"] |= Flag.OUT_OF_RANGE
    if "beam_response" in peaks.colnames:
        response, error = (np.asarray(peaks[f"beam_response{end}"]) for end in ("", "_err"))
        for name in ("peak_flux", "peak_fit", "flux_fit"):
            chosen[name] = values[name] / response
            chosen[f"{name}_err"] = np.hypot(values[f"{name}_err"], chosen[name] * error) / response
        # The regressor follows the peak of a point source, which a dirty beam keeps, as much as its sum.
        response = np.where(chosen["measured_by"] == "net", np.sqrt(response), response)
        chosen["flux"] = chosen["flux"] / response
        chosen["flux_err"] = np.hypot(chosen["flux_err"], chosen["flux"] * error) / response
    return chosen


def _with_regressor(mask: Values, peaks: Table, geometry: Geometry) -> Values:
    net = {
        f"{name}{end}": np.asarray(peaks[f"{name}_net{end}"], float)
        for name in (*_SHAPE, *_SHARED)
        for end in ("", "_err")
    }
    net["flux_err"] = np.hypot(net["flux_err"], REGRESSOR_ERROR * net["flux"])
    # Light beyond an edge or in blanks is no reason to believe a regressor that finds less than the mask.
    errors = _whole_errors(mask, net, np.asarray(peaks["unseen"]) * ~(net["flux"] < mask["flux"]))
    known = _in_view(mask, net, geometry) & _agree(mask, errors, net)
    # The regressor's error is a share of its flux, so a flux that is too low has an error that is too small.
    better = known & ~(errors["flux"] < net["flux_err"] * np.maximum(mask["flux"] / net["flux"], 1))
    taken = dict.fromkeys(_SHARED, better) | dict.fromkeys(_SHAPE, known)
    taken["pa"] = known & (better | ~(mask["pa_err"] < net["pa_err"]))
    taken["hi_size"] = known & geometry.is_hi & np.isfinite(mask["flux"])  # a surface density defines it
    chosen = {name: np.where(taken[name.removesuffix("_err")], net[name], mask[name]) for name in net}
    # Where the two differ by more than their errors, both errors are too small, as for any two measurements.
    tension = abs(mask["flux"] - net["flux"]) / np.hypot(errors["flux"], net["flux_err"])
    chosen["flux_err"] *= np.where(better, np.fmax(tension, 1), 1)
    for name in ("w50", "w50_err"):  # the mask gives the line's shape
        chosen[name] = mask[name] * np.where(taken["w20"], net["w20"] / mask["w20"], 1)
    variances = np.column_stack([net["x_err"], net["y_err"]])[..., None] ** 2
    on_sky = np.sqrt(geometry.sky_matrices(mask["x"], mask["y"]) ** 2 @ variances)[..., 0]
    for name, error in zip(("east_err", "north_err"), on_sky.T, strict=True):
        chosen[name] = np.where(taken["x"], error, mask[name])
    flag = mask["flag"].astype(int)
    raised = {
        Flag.OUT_OF_RANGE: ~known,
        Flag.PRIOR_SIZE: known & (flag & Flag.UNRESOLVED > 0) & geometry.is_hi,
        Flag.PRIOR_WIDTH: taken["w20"] & (net["w20_err"] > PRIOR_WIDTH * net["w20"]),
        Flag.PRIOR_INCLINATION: known & (net["inclination_err"] > PRIOR_INCLINATION),
        Flag.PRIOR_PA: taken["pa"] & (net["pa_err"] > PRIOR_PA),
    }
    return chosen | {
        "flag": flag + sum(bit * where for bit, where in raised.items()),
        "measured_by": np.where(taken["flux"], "net", "mask"),
        **{f"flux_net{end}": np.where(known, net[f"flux{end}"], np.nan) for end in ("", "_err")},
    }


def _whole_errors(mask: Values, net: Values, unseen: np.ndarray) -> Values:
    """The mask's errors from the noise, and from the share of the source that it may not hold."""
    share = np.hypot(unseen, (CLIPPED_SNR / mask["snr"]) ** 2)
    # A uniform source that loses a share of its length moves by half as much.
    scales = {axis: (mask[f"{axis}_max"] - mask[f"{axis}_min"] + 1) / 2 for axis in "xyz"}
    # Missing light cannot make a line too wide, and noise does so only near the limit.
    scales |= {
        "flux": mask["flux"],
        "w20": mask["w20"] * np.where(net["w20"] < mask["w20"], share.clip(max=1), 1),
    }
    return {name: np.hypot(mask[f"{name}_err"], share * scale) for name, scale in scales.items()}


def _in_view(mask: Values, net: Values, geometry: Geometry) -> np.ndarray:
    """Whether the source is centred in the cube, and may be of a size that the regressor's cutouts show."""
    beam = np.sqrt(np.median(np.asarray(geometry.beams)[:, :2].prod(1)))
    views = {"major": beam * COARSE.beams * COARSE.shape[1] / 2, "w20": COARSE.kms * COARSE.shape[0]}
    outside = [mask[name] - SIGNIFICANT * mask[f"{name}_err"] > view for name, view in views.items()]
    outside.append(np.maximum(mask["w20"], net["w20"] / 2) < np.sqrt(2) * FINE.kms)  # within one plane
    outside += [
        ~(abs(net[axis] - (n - 1) / 2) <= n / 2) for axis, n in zip("zyx", geometry.shape, strict=True)
    ]
    return ~np.any(outside, axis=0)


def _agree(mask: Values, errors: Values, net: Values) -> np.ndarray:
    squares = []
    for name in _SHARED:
        error = net[f"{name}_err"]
        if name in ("flux", "w20"):  # these errors are relative, so a wild value must not excuse itself
            error = error * np.minimum(abs(mask[name]) / net[name], 1)
        squares.append((net[name] - mask[name]) ** 2 / (errors[name] ** 2 + error**2))
    # Missing light cannot make the mask too bright, so only the noise excuses a fainter regressor.
    deficit = (mask["flux"] - net["flux"]) / np.hypot(mask["flux_err"], net["flux_err"])
    is_fainter = deficit > -special.ndtri(CONTRADICTION)
    return (np.nansum(squares, axis=0) < special.chdtri(len(_SHARED), CONTRADICTION)) & ~is_fainter
