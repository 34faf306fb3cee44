"""A long catalogue for the report, made of a short one."""

from dataclasses import replace

import numpy as np

from cubeflow.viz.report import page
from cubeflow.viz.report.packing import detail_for
from cubeflow.viz.report.views import Views


def repeated(result, count):
    """Its sources over and over, each with an id, a flux and a place of its own."""
    rng, catalog = np.random.default_rng(0), result.catalog[np.arange(count) % len(result.catalog)]
    catalog["id"], catalog["flux"][:] = np.arange(1, count + 1), rng.permutation(count)
    for name in ("ra", "dec"):
        catalog[name] += rng.uniform(-1, 1, count)
    return replace(result, catalog=catalog, absorption=None)


def write_long_report(result, count, path, monkeypatch):
    """The few sources' views stand in for so many, at the detail that so many get."""
    few = Views(result).of(range(len(result.catalog)), detail_for(count))
    monkeypatch.setattr(Views, "of", lambda self, rows, detail: [few[row % len(few)] for row in rows])
    return (many := repeated(result, count)), page.write_report(many, path, progress=False)
