"""Find and measure galaxies in spectral cubes too large for memory."""

import logging
import sys
from importlib import import_module
from typing import Any

from wrapt import register_post_import_hook

__version__ = "0.3.0"

# Names load on first use, so that `cubeflow --help` does not wait for the scientific stack.
_MODULES = {
    "CubeflowError": "core.errors",
    "Geometry": "core.geometry",
    "Flag": "core.catalog",
    "Masks": "core.masks",
    "Noise": "radio.noise.model",
    "map_overlap": "engine.overlap",
    "open_cube": "io.cube",
    "describe": "io.describe",
    "convert": "io.zarr.convert",
    "write_fits": "io.fits.writer",
    "to_spectral_cube": "io.spectral_cube",
    "from_spectral_cube": "io.spectral_cube",
    "read_sources": "io.tables.mpdaf_sources",
    "local_cluster": "engine.clusters.local",
    "slurm_cluster": "engine.clusters.slurm",
    "kubernetes_cluster": "engine.clusters.kubernetes",
    "Instrument": "radio.simulate.instrument",
    "Population": "radio.simulate.population",
    "Spectrograph": "optical.simulate.spectrograph",
    "Body": "optical.simulate.bodies",
    "simulate_field": "optical.simulate.field",
    "field_objects": "optical.simulate.field",
    "simulate_cube": "radio.simulate.hi_cube",
    "measure_noise": "radio.noise.estimate",
    "normalize": "radio.noise.normalize",
    "OpticalNoise": "optical.noise.model",
    "Seeing": "core.seeing",
    "remove_continuum": "optical.cleaning.clean",
    "remove_sky": "optical.cleaning.clean",
    "find_lines": "optical.matched.search",
    "find_continuum_sources": "optical.matched.continuum_sources",
    "extract_spectra": "optical.measure.spectra",
    "measure_lines": "optical.measure.objects",
    "rebin": "transforms.rebin",
    "matched_filter": "radio.matched.matched_filter",
    "denoise": "transforms.wavelets.denoise",
    "measure_wavelet_noise": "transforms.wavelets.coefficient_noise",
    "wavelet_transform": "transforms.wavelets.transform",
    "inverse_wavelet_transform": "transforms.wavelets.transform",
    "find_peaks": "radio.matched.peaks",
    "estimate_reliability": "radio.matched.reliability",
    "classify_peaks": "radio.networks.predict",
    "regress_peaks": "radio.networks.predict",
    "grow_masks": "radio.masking.grow",
    "label_cube": "transforms.labels",
    "measure_sources": "radio.measure.sources",
    "hi_mass": "radio.measure.mass",
    "NullHypothesis": "radio.lisa.likelihood",
    "fit_null": "radio.lisa.likelihood",
    "joint_likelihood": "radio.lisa.likelihood",
    "likelihood_threshold": "radio.lisa.likelihood",
    "find_islands": "radio.lisa.islands",
    "rate_candidates": "radio.lisa.candidates",
    "measure_planes": "transforms.whiten",
    "whiten": "transforms.whiten",
    "MaxTest": "optical.selfi.max_test",
    "max_test": "optical.selfi.max_test",
    "sample_continuum": "optical.selfi.white_light",
    "sample_lines": "optical.selfi.emitters",
    "SelfiFit": "optical.selfi.saved_fit",
    "plot_objects": "viz.selfi_plots",
    "plot_chain": "viz.selfi_plots",
    "Result": "run.result",
    "open_run": "run.folder.reopen",
    "Detection": "radio.products.detection",
    "OpticalDetection": "optical.products.detection",
    "write_products": "run.products",
    "train_networks": "radio.networks.train.training",
    "find": "run.find",
    "plan": "run.plan",
    "roc_curves": "analysis.scoring.roc",
    "roc_summary": "analysis.scoring.roc",
    "plot_roc": "viz.roc_plots",
    "match_sources": "analysis.scoring.matching",
    "Score": "analysis.scoring.score",
    "score": "analysis.scoring.score",
    "LineScore": "analysis.scoring.line_score",
    "read_masks": "transforms.given_masks",
    "Measurement": "analysis.forced_photometry.measurement",
    "measure": "analysis.forced_photometry.measurement",
    "add_sources": "analysis.completeness.added",
    "Completeness": "analysis.completeness.recovery",
    "inject": "analysis.completeness.inject",
    "export": "exports.formats",
    "write_report": "viz.report.page",
    "plot_result": "viz.result_plot",
    "plot_source": "viz.source_plots",
    "as_html": "viz.display",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'cubeflow' has no attribute {name!r}")
    return getattr(import_module(f"cubeflow.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


register_post_import_hook("cubeflow.accessor:register", "xarray")

# A notebook shows what the command line does: the assumptions made, and the link to the dashboard.
if "ipykernel" in sys.modules and not (_log := logging.getLogger("cubeflow")).hasHandlers():
    _log.addHandler(logging.StreamHandler(sys.stdout))
    _log.setLevel(logging.INFO)
