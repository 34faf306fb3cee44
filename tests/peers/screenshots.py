"""The manual's pictures of the report, from simulated cubes: `python -m tests.peers.screenshots`."""

import tempfile
from pathlib import Path

from PIL import Image
from selenium.webdriver import Keys

import cubeflow
from tests.peers.browsers import Browser

FIGURES = Path(__file__).parents[2] / "docs/figures"
_DISC = ("x", "y", "z", "flux", "hi_size", "rotation", "inclination", "pa")
GALAXIES = [(40.3, 44.6, 127.2, 1300, 60, 150, 62, 50), (56, 35, 145, 350, 22, 70, 50, 150)]
OBJECTS = [
    {"kind": "galaxy", "x": 20.2, "y": 20.6, "redshift": 0.31, "flux": 900, "magnitude": 24, "size": 0.25},
    {"kind": "galaxy", "x": 25, "y": 24, "redshift": 0.87, "flux": 1200, "magnitude": 25, "size": 0.1},
]


def shoot(browser, cube, folder, name, keys):
    result = cubeflow.find(cubeflow.write_fits(cube, folder / f"{name}.fits"), folder / name, progress=False)
    with cubeflow.serve_report(result) as server:
        browser.open(server.url)
        browser.press(Keys.ENTER)
        browser.wait_for_view(1)
        browser.press(*keys)
        browser.expect("#status", "saved in marks.csv")
        browser.driver.save_screenshot(path := FIGURES / f"report-{name}.png")
    Image.open(path).quantize(method=Image.Quantize.FASTOCTREE).save(path, optimize=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        browser = Browser("chromium", folder := Path(scratch))
        try:
            discs = [dict(zip(_DISC, each, strict=True)) for each in GALAXIES]
            cube, _ = cubeflow.simulate_cube((256, 96, 96), discs, seed=2)
            shoot(
                browser, cube, folder, "radio", ["]" * 14, "c", "a companion to the south-west", Keys.ENTER]
            )
            cube, _ = cubeflow.simulate_field((3600, 44, 44), OBJECTS, seed=1, edge=0, blanks=False)
            shoot(browser, cube, folder, "optical", ["3"])
        finally:
            browser.driver.quit()
