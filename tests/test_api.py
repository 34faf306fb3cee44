"""The public names, their types, and the rules of the layout that the import check cannot see."""

import ast
import inspect
import re
from pathlib import Path
from typing import get_args

import pytest
from astropy.table import Table

import cubeflow
from cubeflow.core.options import flag_of, options_in
from cubeflow.radio.finder import RadioFinder
from cubeflow.run.finders import FINDERS
from cubeflow.run.settings import OPTIONS

ROOT = Path(cubeflow.__file__).parent


def imports_of(path):
    nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
    named = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    return named, {node.module for node in nodes if isinstance(node, ast.ImportFrom)}


def test_only_the_top_layer_calls_through_the_public_names():
    callers = {
        path.relative_to(ROOT).parts[0] for path in ROOT.rglob("*.py") if "cubeflow" in imports_of(path)[0]
    }
    assert callers == {"cli", "accessor.py"}


def test_kernels_know_nothing_of_dask_or_xarray():
    modules = {path: set.union(*imports_of(path)) for path in ROOT.rglob("*.py")}
    kernels = {path: names for path, names in modules.items() if "cubeflow.core.numerics.jit" in names}
    lazy = re.compile(r"(dask|distributed|xarray|cubeflow\.engine)\b")
    assert len(kernels) > 20
    assert [path.name for path, names in kernels.items() if any(map(lazy.match, names))] == []


def classes_in(hint):
    return (
        [hint]
        if isinstance(hint, type) and not get_args(hint)
        else [c for part in get_args(hint) for c in classes_in(part)]
    )


def test_what_a_public_function_returns_has_a_public_name():
    public = [getattr(cubeflow, name) for name in cubeflow.__all__]
    returned = {
        kind
        for each in filter(inspect.isfunction, public)
        for kind in classes_in(each.__annotations__["return"])
    }
    own = {kind for kind in returned if kind.__module__.startswith("cubeflow.")}
    assert cubeflow.Result in own and own <= set(public)


def test_each_option_shows_in_the_signature_the_docstring_and_the_help(cli):
    assert {name for finder in FINDERS for name in options_in(finder.options)} <= set(OPTIONS)
    parameters, help = inspect.signature(cubeflow.find).parameters, cli("find --help")[1]
    for name, option in OPTIONS.items():
        assert parameters[name].default == option.default
        assert re.search(rf"\b{name}\b", cubeflow.find.__doc__), name
        assert flag_of(name).removesuffix("s") in help
    assert re.search(r"With --method lisa:\n +--denoise-k", help)


def test_a_finder_needs_only_its_peaks_and_a_line_in_the_table(galaxy, monkeypatch):
    class Given(RadioFinder):
        name = "matched"

        def peaks(self, cube, noise, options):
            return cubeflow.rate_candidates(cube, Table({axis: [galaxy[1][axis]] for axis in "xyz"}), noise)

    monkeypatch.setattr("cubeflow.run.settings.FINDERS", [Given()])
    (row,) = cubeflow.find(galaxy[0], progress=False).catalog
    assert row["flux"] == pytest.approx(galaxy[1]["flux"], rel=0.15)


def test_an_error_says_by_its_class_what_to_do(galaxy, tmp_path):
    with pytest.raises(cubeflow.InputError, match="no such file"):
        cubeflow.find(tmp_path / "absent.fits")
    with pytest.raises(cubeflow.SettingError, match="did you mean threshold"):
        cubeflow.find(galaxy[0], treshold=5)
    with pytest.raises(cubeflow.SettingError, match=r"cube\.fits: --method selfi is for optical"):
        cubeflow.find(cubeflow.write_fits(galaxy[0], tmp_path / "cube.fits"), method="selfi")
    assert isinstance(cubeflow.find(galaxy[0], tmp_path / "run", progress=False), cubeflow.RadioResult)
    with pytest.raises(cubeflow.OutputExistsError):
        cubeflow.find(galaxy[0], tmp_path / "run")
