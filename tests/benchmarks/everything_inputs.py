"""The cubes and tables on which everything.py runs its cases."""

import gzip
import json
import shutil
import urllib.request
from pathlib import Path
from typing import NamedTuple

import numpy as np
from astropy.io import fits
from astropy.table import Table

import cubeflow
from cubeflow.core.numerics.filters import gaussian_image
from cubeflow.io.tables.ecsv import ecsv_bytes


class Kind(NamedTuple):
    """A kind of cube."""

    channels: int  # of the small cube
    voxels: float
    sources: int
    faults: dict  # for the simulator


_DISH = {"baselines": 0.5, "stripes": 0.5, "standing_waves": 0.3, "bursts": 20, "rfi": 0.05}
_ARRAY = {"fringes": 1, "continuum": 3, "unsubtracted": 20, "uv_gaps": 0.3, "uncleaned": 1}
KINDS = {
    "radio": Kind(256, 2e6, 30, _DISH | _ARRAY),
    "optical": Kind(500, 0.6e6, 4, {"stripes": 3, "smooth_residuals": 3, "variance_scale": 0.4}),
}
_DWARF = {"flux": 100, "hi_size": 8, "rotation": 60}  # so that thousands of them still lie apart
_ROWS = 1000  # of the small table
_CASA_IMAGE = Path(__file__).parents[1] / "formats/casa.image"
_CASA_TILE = (48, 26, 28)  # which is also that image's shape


def drain(cube):
    """Compute every tile and drop it, as the next step of a pipeline would."""
    corner = (slice(1),) * cube.ndim
    cube.data.map_blocks(lambda block: block[corner].copy(), chunks=(1,) * cube.ndim).compute()


def browse(server):
    """Ask a served report for its page and for the first source's full view."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    direct.open(server.url).read()
    view, headers = json.dumps({"rows": [0], "full": True}).encode(), {"Content-Type": "application/json"}
    direct.open(urllib.request.Request(f"{server.url}views", view, headers)).read()


def simulated(kind, name, scale):
    """A cube and its truth. All but the small one have ten times its voxels."""
    base = KINDS[kind]
    voxels = base.voxels * scale * (1 if name == "small" else 10)
    channels = {"small": base.channels, "planes": 16, "spectra": 24 * base.channels}.get(
        name, 2 * base.channels
    )
    count = round(scale * base.sources * {"busy": 10, "crowded": 100}.get(name, 1))
    side = round((voxels / channels) ** 0.5)
    shape, filled = (channels, side, side), side // 3 if name == "blank" else side
    where = np.random.default_rng(0).uniform(0.1, 0.9, (count, 3)) * (channels, filled, filled)
    sources = [dict(zip("zyx", place, strict=True), flux=200) for place in where]
    middle, faults = (
        {"z": channels / 2, "y": side / 2, "x": side / 2},
        base.faults if name == "faulty" else {},
    )
    if kind == "radio":
        sources = [each | _DWARF for each in sources]
        huge = middle | {"flux": 3 * side**2, "hi_size": 1.5 * side, "rotation": 250, "inclination": 50}
        sources += [huge] * (name == "huge")
        cube, truth = cubeflow.simulate_cube(shape, sources, channel=max(30e3, 3e6 / channels), **faults)
    else:
        huge = middle | {"kind": "oii", "flux": 20 * side**2, "size": side / 40, "magnitude": 20}
        sources += [huge] * (name == "huge")
        cube, truth = cubeflow.simulate_field(shape, sources, step=_step(channels), **faults)
    return cube.where((cube.x < filled) & (cube.y < filled)) if name == "blank" else cube, truth, count


def _step(channels):
    return min(1.25, 4500 / channels)


def cube_inputs(kind, name, scale, keep):
    """The names that a cube's cases use, with their files in the folder `keep`."""
    cube, truth, count = simulated(kind, name, scale)
    cube = cubeflow.open_cube(file := cubeflow.write_fits(cube, keep / "cube.fits"))
    geometry, (_, side, _) = cubeflow.Geometry.of(cube), cube.shape
    names = {"keep": keep, "file": file, "shape": cube.shape, "count": count, "step": _step(len(cube))}
    names |= {"truth": truth, "places": truth["x", "y", "z"], "sky_places": truth["ra", "dec"]}
    names |= {"marks": _marks(truth["ra", "dec"], mark="reject"), "even": np.ones((side, side))}
    truth.write(names.setdefault("truth_file", keep / "truth.ecsv"))
    texts = {
        "sofia.par": f"input.data = {file}\n",
        "region_file.reg": f"image\ncircle({side / 2},{side / 2},{side / 2.5})\n",
    }
    for file_name, text in texts.items():
        (keep / file_name).write_text(text)
    names |= {"sofia_par": keep / "sofia.par", "region_file": keep / "region_file.reg"}
    names["zipped"] = keep / "cube.fits.gz"
    names["zipped"].write_bytes(gzip.compress(Path(file).read_bytes(), 0))
    labels = np.zeros((side, side), "int32")
    for label, (x, y) in enumerate(np.column_stack([truth["x"], truth["y"]]).astype(int), 1):
        labels[max(y - 2, 0) : y + 3, max(x - 2, 0) : x + 3] = label
    for label, pixels in {"image": (labels > 0).astype("float32"), "segmentation": labels}.items():
        fits.writeto(
            names.setdefault(label, keep / f"{label}.fits"), pixels, geometry.wcs.celestial.to_header()
        )
    if kind == "radio":
        names |= {
            "psf": gaussian_image(geometry.beam_covariance, 20),
            "continuum": np.full((side, side), 0.01),
        }
        return names | {"casa": _casa_image(cube.values, keep / "cube.image")}
    names["line_list"] = Table({"name": ["Halpha", "Hbeta"], "wavelength": [6564.6, 4862.7]})
    return names | {"redshifts": _marks(truth["ra", "dec"], mark="accept", redshift=0.4, confidence=2)}


def _marks(places, **said):
    """Say the same of every second place."""
    marks = places[::2]
    for name, value in said.items():
        marks[name] = value
    return marks


def _casa_image(voxels, folder):
    """The tests' CASA image, with these voxels in tiles of its own shape. It needs a `beam`."""
    shutil.copytree(_CASA_IMAGE, folder)
    padded = np.pad(voxels, [(0, -size % step) for size, step in zip(voxels.shape, _CASA_TILE, strict=True)])
    counts = np.floor_divide(padded.shape, _CASA_TILE)
    tiles = padded.reshape(np.column_stack([counts, _CASA_TILE]).ravel()).transpose(0, 2, 4, 1, 3, 5)
    old, new = (np.array([nx, ny, 1, nz], ">i4").tobytes() for nz, ny, nx in (_CASA_TILE, voxels.shape))
    for table, stored in {folder: tiles, folder / "field": np.packbits(np.ones(tiles.size, bool))}.items():
        (table / "table.f0_TSM0").write_bytes(stored.tobytes())
        # The shape stands there as the default tile's, as the image's, and as its tiles'.
        first, second, third, rest = (table / "table.f0").read_bytes().split(old)
        (table / "table.f0").write_bytes(first + old + second + new + third + old + rest)
    return folder


def row_inputs(kind, name, scale, keep):
    """One search's rows, repeated over the sky at a steady density."""
    count, rng = round(_ROWS * scale * (1 if name == "small" else 10)), np.random.default_rng(0)
    catalog = cubeflow.find(cubeflow.simulate_cube((128, 64, 64), 5)[0], progress=False).catalog
    catalog = catalog[rng.integers(len(catalog), size=count)]
    catalog["id"], catalog["name"] = np.arange(1, count + 1), [f"source {n}" for n in range(count)]
    for axis, offset in zip(("ra", "dec"), rng.random((2, count)) * count**0.5 / 30, strict=True):
        catalog[axis] += offset
    injected = Table({name: rng.lognormal(size=count) for name in ("flux", "width", "size")})
    injected.update({f"measured_{name}": np.ma.array(injected[name]) for name in injected.colnames})
    injected["found"] = injected["flux"] > rng.lognormal(size=count)
    marks = _marks(catalog["ra", "dec", "freq"], mark="reject")
    return {"keep": keep, "catalog": catalog, "marks": marks, "injected": injected, "ecsv_bytes": ecsv_bytes}
