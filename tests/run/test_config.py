"""Settings files, as people and Windows save them."""

import pytest

from cubeflow.core.errors import CubeflowError
from cubeflow.run.settings import read_settings

CLEAN = '# Müller\'s field\nmin_reliability = 0.75\nweights = "maps/né.fits"\nbeam = [8.5, 7]\n'
FORMS = {
    "notepad": CLEAN.replace("\n", " \r\n").encode("utf-8-sig"),
    "powershell": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "ansi": CLEAN.encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "names": CLEAN.replace("min_reliability", "--Min-Reliability").encode(),
    "literal backslash": CLEAN.replace('"maps/né.fits"', r"'maps\né.fits'").encode(),
    "escaped backslash": CLEAN.replace("/", "\\\\").encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_way_of_saving_gives_the_same_settings(tmp_path, form):
    (tmp_path / "a.toml").write_bytes(FORMS[form])
    settings = read_settings({}, tmp_path / "a.toml")
    assert (settings["min_reliability"], settings["beam"]) == (0.75, [8.5, 7])
    assert settings["weights"] == str(tmp_path / "maps" / "né.fits")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("min_reliabilty = 0.7", "no setting 'min_reliabilty'; did you mean min_reliability"),
        ("reliability = 0.7", "did you mean min_reliability"),
        ("clip = 4", "did you mean mask_clip"),
        ("treshold = 5", "did you mean threshold"),
        ("colour = 1", "find --help` lists them"),
        ('store = "a.zarr"', "no setting 'store'; give it to the command"),
        ("\nmin_reliability = 0,7", r"line 2, column 20.*\[8.5, 7\]"),
        ("method = “lisa”", "line 1, column 10.*straight quotes"),
        ("threshold\u00a0= 5", "Expected '=' .*line 1, column 10"),
        ("networks = False", "Invalid value .*line 1, column 12.*networks = false"),
        ("threshold = 5\nthreshold = 6", "Cannot overwrite a value .*line 2"),
        ("mask_clip = 5\nmask-clip = 6", "mask_clip is given twice"),
        ("[find]\nthreshold = 5", r"threshold is below \[find\]"),
        ("[cards]\nBMAJ = 0.002\nthreshold = 5", r"threshold is below \[cards\]"),
        (r'weights = "C:\Users\ann\w.fits"', "line 1, column .*maps/w.fits"),
        (r'weights = "maps\new.fits"', "weights: .* backslash"),
        (r"weights = 'C:\maps\w.fits'", "Windows drive C:"),
        ('weights = ""', "weights must be a path"),
        ("min_reliability = true", "min_reliability cannot be True"),
        ("weights = https://ann:SECRET@host/w.fits", "straight quotes"),
        ("PK\x03\x04", "a spreadsheet"),
        ("t\0h\0r\0", "save it as UTF-8"),
        pytest.param("#" * 1_000_001, "larger than 1 MB", id="huge"),
    ],
)
def test_a_slip_is_named_with_its_file(tmp_path, text, message):
    (tmp_path / "a.toml").write_bytes(text.encode())
    with pytest.raises(CubeflowError, match=f"a.toml: .*{message}") as caught:
        read_settings({}, tmp_path / "a.toml")
    assert "SECRET" not in str(caught.value)
