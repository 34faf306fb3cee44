"""Find and measure galaxies in spectral cubes too large for memory."""

import logging
import sys
from importlib import import_module
from typing import Any

from wrapt import register_post_import_hook

__version__ = "0.3.0"

# Names load on first use, so that `cubeflow --help` does not wait for the scientific stack.
_MODULES = {
    "CubeflowError": "model.errors",
    "Geometry": "model.geometry",
    "Flag": "model.catalog",
    "Masks": "model.masks",
    "Noise": "model.noise",
    "map_overlap": "tiles.overlap",
    "open_cube": "io.open",
    "describe": "io.describe",
    "convert": "io.convert",
    "write_fits": "io.write",
    "to_spectral_cube": "io.spectral_cube",
    "from_spectral_cube": "io.spectral_cube",
    "read_sources": "io.mpdaf",
    "local_cluster": "cluster.local",
    "slurm_cluster": "cluster.slurm",
    "kubernetes_cluster": "cluster.kubernetes",
    "Instrument": "simulate.instrument",
    "Population": "simulate.population",
    "Spectrograph": "simulate.spectrograph",
    "Body": "simulate.bodies",
    "simulate_field": "simulate.field",
    "field_objects": "simulate.field",
    "simulate_cube": "simulate.cube",
    "measure_noise": "ops.noise",
    "normalize": "ops.normalize",
    "OpticalNoise": "model.optical",
    "Seeing": "model.seeing",
    "remove_continuum": "ops.optical.clean",
    "remove_sky": "ops.optical.clean",
    "find_lines": "ops.optical.search",
    "find_continuum_sources": "ops.optical.white",
    "extract_spectra": "ops.optical.spectra",
    "measure_lines": "ops.optical.measure",
    "rebin": "ops.rebin",
    "matched_filter": "ops.matched_filter",
    "denoise": "ops.denoise",
    "measure_wavelet_noise": "ops.wavelet_noise",
    "wavelet_transform": "ops.wavelet",
    "inverse_wavelet_transform": "ops.wavelet",
    "find_peaks": "ops.peaks",
    "estimate_reliability": "ops.reliability",
    "classify_peaks": "ops.networks",
    "regress_peaks": "ops.networks",
    "grow_masks": "ops.masks",
    "label_cube": "ops.labels",
    "measure_sources": "ops.measure",
    "hi_mass": "ops.mass",
    "NullHypothesis": "ops.likelihood",
    "fit_null": "ops.likelihood",
    "joint_likelihood": "ops.likelihood",
    "likelihood_threshold": "ops.likelihood",
    "find_islands": "ops.islands",
    "rate_candidates": "ops.candidates",
    "measure_planes": "ops.whiten",
    "whiten": "ops.whiten",
    "MaxTest": "ops.max_test",
    "max_test": "ops.max_test",
    "sample_continuum": "ops.selfi.white",
    "sample_lines": "ops.selfi.lines",
    "SelfiFit": "ops.selfi.fit",
    "plot_objects": "report.selfi_plots",
    "plot_chain": "report.selfi_plots",
    "Result": "pipelines.result",
    "open_run": "pipelines.reopen",
    "Detection": "pipelines.detection",
    "OpticalDetection": "pipelines.optical_detection",
    "write_products": "pipelines.products",
    "train_networks": "train.run",
    "find": "pipelines.find",
    "plan": "pipelines.plan",
    "roc_curves": "evaluate.roc",
    "roc_summary": "evaluate.roc",
    "plot_roc": "evaluate.plots",
    "match_sources": "evaluate.matching",
    "Score": "evaluate.score",
    "score": "evaluate.score",
    "LineScore": "evaluate.line_score",
    "read_masks": "ops.given_masks",
    "Measurement": "evaluate.measure",
    "measure": "evaluate.measure",
    "add_sources": "simulate.added",
    "Completeness": "evaluate.completeness",
    "inject": "evaluate.inject",
    "export": "evaluate.export",
    "write_report": "report.page",
    "plot_result": "report.plots",
    "plot_source": "report.source_plots",
    "as_html": "report.display",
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
