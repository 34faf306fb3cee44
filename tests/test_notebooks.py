"""Each notebook runs in a real kernel, and what it finds is set against its simulated truth.

It is left in docs/notebooks with its outputs, for `make docs`.
"""

import json
from pathlib import Path

import nbformat
import numpy as np
import pytest
from astropy.table import Table
from nbclient import NotebookClient

import cubeflow

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
EXECUTED = NOTEBOOKS.parent / "docs" / "notebooks"


def runs(name):
    """Give the fixture `run` its notebook, whose name then selects the test, as in `pytest -k 2-lisa`."""
    return pytest.mark.parametrize("run", [name], indirect=True)


@pytest.fixture
def run(request, tmp_path, monkeypatch):
    """Execute a notebook in an empty folder; gives the value of `expression` after its last cell."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / ".ipython"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # PyTorch's threads spin while other tests hold the cores
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # eight processes import cubeflow
    monkeypatch.delenv("MPLBACKEND", raising=False)

    def run(expression, *, figures):
        notebook = nbformat.read(NOTEBOOKS / f"{request.param}.ipynb", 4)
        nbformat.validate(notebook)
        assert not any(cell.get("outputs") for cell in notebook.cells), "clear the outputs before committing"
        probe = f"import json\nprint(json.dumps(({expression}), default=lambda value: value.tolist()))"
        notebook.cells.append(nbformat.v4.new_code_cell(probe))
        folder = {"metadata": {"path": tmp_path}}
        NotebookClient(notebook, timeout=600, shutdown_kernel="immediate", resources=folder).execute()

        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        shown = [output.data for output in outputs if "data" in output]
        assert sum("image/png" in str(data) for data in shown) == figures
        answer = "".join(output.text for output in notebook.cells.pop().outputs)
        EXECUTED.mkdir(exist_ok=True)
        nbformat.write(notebook, EXECUTED / f"{request.param}.ipynb")
        return json.loads(answer)

    return run


@runs("1-hi-search")
def test_hi_search(run, tmp_path):
    link, found, chances = run(
        "link, cubeflow.match_sources(result.catalog, truth)['best'].sum(), "
        "completeness.probability([5, 500])",
        figures=4,
    )
    assert link.startswith("http://127.0.0.1:")
    assert found == 8
    assert chances == pytest.approx([0, 1], abs=0.1)
    catalog = cubeflow.open_run(tmp_path / "run-hi").catalog
    assert len(Table.read(tmp_path / "run-hi/catalog.vot")) == len(catalog) - 1  # one was rejected
    assert catalog["name"][0] in (tmp_path / "run-hi/report.html").read_text(encoding="utf-8")


@runs("2-lisa")
def test_lisa_by_hand_finds_and_measures_the_galaxies(run):
    found, true = run(
        "[sorted(each.iterrows('z', 'x', 'y', 'flux')) for each in (catalog, truth)]",
        figures=5,
    )
    assert len(found) == len(true) == 6
    for (*place, flux), (*true_place, true_flux) in zip(found, true, strict=True):
        assert place == pytest.approx(true_place, abs=3)
        assert flux == pytest.approx(true_flux, abs=20)


@runs("3-muse-selfi")
def test_selfi_splits_the_pair_and_finds_every_line(run):
    net, true_lines, pair, redshifts = run(
        "score.value, len(truth), sorted(catalog['x'][abs(catalog['wavelength'] - 7100).filled(9) < 2]), "
        "catalog['redshift'][catalog['n_lines'] > 1]",
        figures=4,
    )
    assert net == true_lines == 8
    assert pair == pytest.approx([12, 16], abs=0.5)
    assert redshifts == pytest.approx([0.43], abs=1e-3)


@runs("4-your-own-operation")
def test_your_own_operation_removes_the_ripple_without_seams(run):
    (rippled, cleaned), short_halo, full_halo = run(
        "comparison['found'], seams[1].values.max(), seams[4].values.max()", figures=3
    )
    assert rippled < cleaned == 6
    assert short_halo > 5 and full_halo < 1e-3


@runs("5-training")
def test_default_fine_tuning_learns_the_surveys_sizes_and_keeps_the_fluxes(run):
    flux = "catalog['flux_net'][matches['best']] / other_truth['flux'][matches['truth_row'][matches['best']]]"
    ratios, fluxes = run(f"ratios, {flux}", figures=1)
    assert ratios["shipped"] == pytest.approx(1 / 1.4, abs=0.08)
    assert ratios["fine-tuned"] / ratios["shipped"] == pytest.approx(1.4, abs=0.1)  # the survey's factor
    assert np.median([each for each in fluxes if each is not None]) == pytest.approx(1, abs=0.07)


@runs("6-cluster")
def test_two_processes_give_the_catalogue_of_one(run):
    workers, on_cluster, alone = run(
        "tasks['worker'].unique(), result.catalog['flux'], alone.catalog['flux']", figures=1
    )
    assert len(workers) == 2 and all(worker.startswith("tcp://127.0.0.1:") for worker in workers)
    assert len(alone) == 6 and on_cluster == pytest.approx(alone, rel=1e-6)


@runs("7-muse-redshifts")
def test_a_muse_field_gives_its_redshifts(run, tmp_path):
    redshifts = run("sorted(vetted.catalog['redshift'])", figures=3)
    assert redshifts[:4] == pytest.approx([0, 0.35, 0.6, 0.8], abs=1e-3)
    assert len(Table.read(tmp_path / "run-muse/catalog.fits", hdu=1)) == len(redshifts)
