"""No sequence of tabs, reloads, edits and saves loses a mark, or shows one as saved that is not."""

# ruff: noqa: F811 (fixtures are imported from runs.py)

import json
import random
import re
from pathlib import Path

import pytest
from astropy.table import Table
from selenium.webdriver import Keys

import cubeflow
from cubeflow.io.tables.marks import read_marks
from tests.runs import NAMES, rename, run, saved_run  # noqa: F401

COMMENT = '=1+1, "two" <img src=x onerror=hit=1> é☉; 1,5'


def verdicts(browser):
    """By id, as the cards show them."""
    mark = "card.querySelector('[aria-pressed=true]')?.dataset.mark ?? ''"
    cards = "[...document.querySelectorAll('article')]"
    return dict(browser.js(f"{cards}.map((card) => [+card.dataset.id, {mark}])"))


def exported(run):
    """By id, as an export would take them."""
    result = cubeflow.open_run(run)
    kept = result.marked(run / "marks.csv").catalog if (run / "marks.csv").exists() else result.catalog
    marks = dict(
        zip(kept["id"].tolist(), kept["mark"].tolist() if "mark" in kept.colnames else [""] * 3, strict=False)
    )
    return {number: marks.get(number, "reject") for number in result.catalog["id"].tolist()}


def mark(browser, number, key):
    browser.click(f"article[data-id='{number}'] h2")
    browser.press(key)


def drop_line(run, word):
    lines = (run / "marks.csv").read_text("utf-8").splitlines(keepends=True)
    (run / "marks.csv").write_text("".join(line for line in lines if not line.startswith(word)), "utf-8")


def test_marks_and_comments_go_from_the_page_to_an_export_as_text(browser, run):
    rename(run)
    browser.open(cubeflow.write_report(run))
    assert browser.texts("article .name") == NAMES
    browser.press("c", COMMENT)
    browser.reload()  # in the middle of the comment
    browser.press("ar", Keys.ESCAPE)
    assert (browser.texts(".said")[0], browser.js("window.hit ?? null")) == (COMMENT, None)
    browser.expect("#status", "2 sources are not saved")
    browser.save(run / "marks.csv")
    browser.expect("#status", "Downloaded")
    assert "\naccept,,,\"'=1+1" in (run / "marks.csv").read_text("utf-8")
    table = Table.read(cubeflow.export(run, run / "a.vot"))
    assert (list(table["id"]), list(table["comment"])) == ([1, 3], [COMMENT, ""])


def test_the_page_follows_the_file_and_keeps_what_is_not_in_it(browser, run):
    old = browser.new_tab(page := cubeflow.write_report(run))
    browser.press("ar")
    browser.save(run.parent / "elsewhere.csv")
    browser.open(cubeflow.write_report(run))
    assert verdicts(browser) == {1: "accept", 2: "reject", 3: ""}
    browser.expect("#status", "Move marks.csv into the run")

    browser.save(run / "marks.csv")
    mark(browser, 3, "r")
    drop_line(run, "reject")
    browser.new_tab(cubeflow.write_report(run))
    assert verdicts(browser) == {1: "accept", 2: "", 3: "reject"}
    browser.expect("#status", "1 source are not saved")

    browser.switch(old)  # it knows nothing of the file, so its download would lack the first mark
    browser.expect("#status", "Reload it")
    browser.press("us")
    browser.open(page)
    assert (verdicts(browser), list(browser.downloads.iterdir())) == ({1: "accept", 2: "", 3: "reject"}, [])

    browser.save(run / "marks.csv")
    drop_line(run, ("accept", "reject"))
    browser.open(cubeflow.write_report(run))
    assert set(verdicts(browser).values()) == {""}


def test_a_download_joins_marks_that_were_served_meanwhile(browser, run):
    browser.open(page := cubeflow.write_report(run))
    browser.press("rr")
    browser.save(run / "marks.csv")
    with cubeflow.serve_report(run) as server:
        browser.open(server.url)
        mark(browser, 3, "a")
        browser.wait(lambda: "accept" in (run / "marks.csv").read_text())
    browser.open(page)
    mark(browser, 2, "u")
    file = browser.save(run / "marks (1).csv")
    table = Table.read(cubeflow.export(run, run / "a.vot"))
    assert list(table.iterrows("id", "mark")) == [(2, ""), (3, "accept")]
    browser.open(cubeflow.write_report(run))
    assert verdicts(browser) == {1: "reject", 2: "", 3: "accept"}

    mark(browser, 2, "a")
    lines = browser.save(file).read_text().splitlines()
    # A spreadsheet deletes the first mark, and rewrites the times.
    file.write_text(re.sub(r"T([\d:]+)\.\d+Z", r" \1", "\n".join([lines[0], *lines[2:]])))
    (run / "marks.csv").unlink()
    browser.open(cubeflow.write_report(run))
    assert (verdicts(browser), "Downloaded" in browser.text("#status")) == (
        {1: "", 2: "accept", 3: "accept"},
        False,
    )


def test_unsaved_marks_outlive_an_edit_of_the_catalogue(browser, run):
    browser.open(cubeflow.write_report(run))
    browser.press("rar")
    catalog = (whole := Table.read(run / "catalog.ecsv"))[[2, 1]]
    catalog["dec"] += 1 / 3600
    catalog["name"] = ["NGC 1", "NGC 2"]
    catalog.write(run / "catalog.ecsv", overwrite=True)
    browser.open(cubeflow.write_report(run))
    assert verdicts(browser) == {3: "reject", 2: "accept"}
    browser.expect("#status", "this catalogue lacks 1")
    browser.save(run / "marks.csv")
    whole.write(run / "catalog.ecsv", overwrite=True)
    assert exported(run) == {1: "reject", 2: "accept", 3: "reject"}


def test_marks_that_a_page_of_version_1_kept_are_taken_over(browser, tmp_path):
    stored = Path(__file__).parents[1] / "formats"
    browser.open(page := cubeflow.write_report(stored / "run-1-masks", tmp_path / "a.html", marks=False))
    browser.js(
        "Object.assign(localStorage, arguments[0]) && null",
        json.loads((stored / "storage-1.json").read_text()),
    )
    browser.reload()
    assert verdicts(browser) == {1: "reject"}
    browser.press("u")
    browser.open(page)
    assert verdicts(browser) == {1: ""}
    browser.js("localStorage.clear()")


@pytest.mark.parametrize("served", [False, True], ids=["file", "served"])
def test_random_sequences(browser, run, served):
    """Against a model in which the last word on a source counts, whether it is a key's or the file's."""
    rng, model, server = (
        random.Random(browser.name),
        {1: "", 2: "", 3: ""},
        served and cubeflow.serve_report(run),
    )
    tabs = [browser.new_tab(server.url if served else cubeflow.write_report(run)) for _ in range(2)]

    def settle():
        if "Reload it" in browser.text("#status"):
            browser.reload()
        browser.wait(lambda: verdicts(browser) == model and "Saving" not in browser.text("#status"))
        if browser.js("document.getElementById('status').className") == "":
            assert exported(run) == model

    def save():
        if not served:
            browser.save(run / "marks.csv")
        assert exported(run) == model

    def remake():
        if not served:
            cubeflow.write_report(run)
        browser.reload()

    def delete_lines():
        save()
        if (run / "marks.csv").exists():
            drop_line(run, word := rng.choice(["accept", "reject"]))
            model.update({number: "" for number in model if model[number] == word})
        remake()

    def judge():
        mark(browser, number := rng.choice([1, 2, 3]), key := rng.choice("aarru"))
        model[number] = {"a": "accept", "r": "reject", "u": ""}[key]

    def switch():
        tabs.reverse()
        browser.switch(tabs[-1])

    steps = [judge] * 14 + [switch] * 6 + [browser.reload, save, remake, delete_lines] * 2
    try:
        for step in [*rng.sample(steps, len(steps)), save]:
            step()
            settle()
    finally:
        if served:
            server.stop()


def test_marks_made_while_the_server_is_down_reach_the_next_one(browser, run):
    with cubeflow.serve_report(run) as server:
        browser.open(server.url)
        browser.press("a")
        browser.expect("#status", "Every mark is saved in marks.csv")
    browser.press("r")
    browser.expect("#status", "1 source are not saved: the server does not answer")
    assert list(read_marks(run / "marks.csv")["mark"]) == ["accept"]
    with cubeflow.serve_report(run) as server:
        browser.open(server.url)
        browser.expect("#status", "Every mark is saved")
        assert exported(run) == {1: "accept", 2: "reject", 3: ""}
        good = (run / "marks.csv").read_text()
        (run / "marks.csv").write_text(good.replace("accept", "acept"))
        mark(browser, 3, "a")
        browser.expect("#status", "not saved: ")
        assert "must be accept, reject or empty" in browser.text("#status")
        (run / "marks.csv").write_text(good)
        browser.expect("#status", "Every mark is saved")
    assert exported(run) == {1: "accept", 2: "reject", 3: "accept"}
