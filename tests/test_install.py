"""What a plain installation needs. `make wheel` tries a real one."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

import cubeflow
from cubeflow.core.numerics import jit

ROOT = Path(__file__).parents[1]
SOURCES = {path: path.read_text(encoding="utf-8") for path in (ROOT / "cubeflow").rglob("*.py")}


def test_the_dependencies_are_what_the_code_imports():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {re.match(r"[\w-]+", need)[0] for need in project["dependencies"]}
    modules = set()
    for path, text in SOURCES.items():
        for node in ast.walk(ast.parse(text)) if path.parent.name != "train" else ():
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules.add((getattr(node, "module", None) or node.names[0].name).partition(".")[0])
    modules -= {*sys.stdlib_module_names, "cubeflow", "spectral_cube"}  # which is optional
    known = packages_distributions()
    imported = {known[module][0].lower().replace("_", "-") for module in modules}
    assert imported | {"bokeh"} == declared  # Dask's dashboard imports it


def test_a_kernel_with_nowhere_to_cache_still_runs_and_says_so_once(caplog):
    jit._warn_once.cache_clear()
    kernels = [jit.jit(eval("lambda x: x + 1")) for _ in range(2)]  # it has no file to cache beside
    assert kernels[0](1) == 2
    assert ["NUMBA_CACHE_DIR" in message for message in caplog.messages] == [True]


def test_every_kernel_is_compiled_through_jit():
    assert [path.name for path, text in SOURCES.items() if "cache=True" in text] == ["jit.py"]


@pytest.mark.parametrize(
    ("module", "extra", "call"),
    [
        ("torch", "train", lambda: cubeflow.train_networks("models")),
        ("dask_jobqueue", "slurm", lambda: cubeflow.slurm_cluster(1)),
        ("dask_kubernetes.operator", "kubernetes", lambda: cubeflow.kubernetes_cluster("image")),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, tmp_path, module, extra, call):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(cubeflow.CubeflowError, match=rf"\[{extra}\]"):
        call()
