"""How quickly the report answers in Chromium and Firefox: a page of 10,000 sources, and a server of 50,000.

Run it from the project's root, as `python -m tests.benchmarks.report [chromium] [firefox]`. The sources are
three simulated galaxies over and over, and four in five of them are marked already.
A time runs from the key to the frame after the last picture is drawn.
"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from selenium.webdriver import Keys

import cubeflow
from cubeflow.io.storage.location import Location
from cubeflow.viz.report.saved_marks import SavedMarks
from tests.peers.browsers import Browser
from tests.peers.many_sources import repeated, write_long_report
from tests.runs import GALAXIES, search

_PRESS = """
const [count, pause, finish] = arguments, times = [], frame = () => new Promise(requestAnimationFrame);
const full = document.getElementById("full"), current = () => document.querySelector("article.current");
const isDrawn = () => (full.hidden ? current().dataset.drawn : full.dataset.id);
(async () => {
  while (times.length < count) {
    await new Promise((resume) => setTimeout(resume, pause));
    const start = performance.now();
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "a", bubbles: true }));
    while (!isDrawn()) await new Promise((resume) => setTimeout(resume));
    await frame();
    times.push(performance.now() - start);
  }
  finish(times);
})();
"""


_MARK_MOST = """document.body.append(Object.assign(document.createElement("script"), { text: `
for (const row of everyone.slice(2000))
  addItem({ place: data.place[row], name: data.name[row], field: "mark", value: "reject" });
` }))"""


def with_masks(result, count):
    """So many copies of the smallest galaxy, each with its mask."""
    masks, own = result.masks, result.masks.span(2)
    runs, margin = np.tile(masks.runs[own], (count, 1)), np.tile(masks.margin[own], count)
    source = np.repeat(np.arange(count), len(masks.runs[own]))
    masks = replace(masks, peaks=masks.peaks[[2] * count], runs=runs, source=source, margin=margin)
    return replace(repeated(result.select([2]), count), masks=masks)


def time_page(browser, label, page, pause):
    start = time.perf_counter()
    browser.open(page)
    browser.wait(lambda: browser.texts(".current[data-drawn]"))
    print(f"{browser.name}, {label}: first card after {time.perf_counter() - start:.1f} s")
    for what, count in (("card", 50), ("full view", 20)):
        times = browser.driver.execute_async_script(_PRESS, count, pause)
        print(f"  next {what}: median {np.median(times):.0f} ms, longest {max(times):.0f} ms")
        assert browser.texts("#panels canvas" if what == "full view" else ".current canvas")
        browser.press(Keys.ENTER)


def main(names):
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        folder, (cube, _) = Path(scratch), cubeflow.simulate_cube((160, 64, 88), GALAXIES, seed=2)
        result = search(cubeflow.write_fits(cube, folder / "cube.fits"), None, continuum=False)
        _, page = write_long_report(result, 10_000, folder / "report.html", patch)
        patch.undo()
        print(f"a page of 10,000 sources: {page.stat().st_size / 1e6:.0f} MB")
        many = with_masks(result, 50_000)
        SavedMarks(replace(many, folder=Location(folder))).change(
            (row, "mark", "reject") for row in range(10_000, 50_000)
        )
        start = time.perf_counter()
        with cubeflow.serve_report(many, marks=folder / "marks.csv") as server:
            print(f"a server of 50,000 sources starts in {time.perf_counter() - start:.1f} s")
            for name in names:
                browser = Browser(name, folder)
                try:
                    browser.open(page)
                    browser.js(_MARK_MOST)
                    time_page(browser, "page", page, 100)
                    time_page(browser, "served", server.url, 300)
                    browser.expect("#status", "Every mark is saved")
                finally:
                    browser.driver.quit()


if __name__ == "__main__":
    main(sys.argv[1:] or ["chromium", "firefox"])
