"""Time every public operation, method, export and command on simulated cubes, and list the worst gaps first.

python tests/benchmarks/everything.py [PATTERN] [--scale 1] [--kinds radio ...] [--cubes small ...] [--all]

A cell holds CPU seconds, wall seconds and megabytes: a command's peak, or what a call adds to this process.
A gap is a ratio of CPU times over its limit, and ! marks those above 1. Needs Linux.
"""

import argparse
import contextlib
import ctypes
import gc
import io
import logging
import os
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.table import Table
from speed import measure

import cubeflow
from cubeflow.io.tables.ecsv import ecsv_bytes

# Each line is a case. What it assigns serves the others; `out` is a fresh path, and `drain` computes a lazy
# cube. `$` starts a command. Without --all, those and the cases after `~` run on two cubes only.
CUBES = """
opened = open_cube(file)
cube = convert(file, keep / "cube.zarr")
describe(file), plan(file), Geometry.of(opened).header
write_fits(cube, out)
drain(map_overlap(np.negative, cube, halo=2))
drain(rebin(cube, (4, 2, 2)))
noise = measure_noise(cube)
drain(normalize(cube, noise))
filtered = matched_filter(cube, noise); drain(filtered)
drain(add_sources(cube, [{"flux": 200}] * count)[0])
found = find(file, keep / "run")
run = found and open_run(keep / "run")
write_products(run, out)
exported = export(run, keep / "mpdaf", format="mpdaf")
read_sources(exported)
write_report(run, out)
source = run.source(1)
with serve_report(run): pass
~ plot_result(run, out.with_suffix(".png")), plot_source(source, out.with_suffix(".png")), as_html(run)
score(run, truth)
measure(cube, places, stack=True)
~ inject(cube, count=5)
$ info {file}
$ convert {file} {out}
$ find {file} -o {out}
$ products {run.folder} -o {out}
$ report {run.folder} -o {out}
$ export {run.folder} -o {out} --format mpdaf
"""
RADIO = """
drain(simulate_cube(shape, count)[0])
drain(from_spectral_cube(to_spectral_cube(cube)))
peaks = find_peaks(cube, noise)
seeds = estimate_reliability(peaks); seeds = seeds[seeds["reliability"] > 0.05]
classify_peaks(cube, seeds, noise)
regress_peaks(cube, seeds, noise)
masks = grow_masks(cube, seeds, noise)
drain(label_cube(cube, masks))
measure_sources(cube, masks, noise)
measure_wavelet_noise(cube)
drain(denoise(cube))
drain(wavelet_transform(cube))
drain(inverse_wavelet_transform(wavelet_transform(cube)))
null = fit_null(cube)
likelihood = joint_likelihood(cube, null); drain(likelihood)
threshold = likelihood_threshold(likelihood)
find_islands(likelihood, threshold)
rate_candidates(cube, places, noise)
lisa_candidates(cube, noise)
find_absorption(cube, peaks, noise)
drain(subtract_background(cube, noise))
drain(background(cube, noise))
find(cube, method="lisa")
curves = roc_curves(cube, truth)
roc_summary(curves), plot_roc(curves, out.with_suffix(".png"))
run.moments()
export(run, out, format="sofia")
mask = write_fits(run.mask, keep / "mask.fits")
read_masks(cube, mask)
measure(cube, mask=mask)
find(file, mask=mask)
find(file, region=f"x=0..{shape[2] // 2}")
find_like_sofia(sofia_par, output=out)
again = find(file, keep / "again", min_reliability=0.6)
merge([run, again])
join_sources(run, [1, 2])
halves = [f"{source.row['x'] - 1},{source.row['y']}", f"{source.row['x'] + 1},{source.row['y']}"]
split_source(run, 1, [tuple(map(float, each.split(","))) for each in halves])
edited = write_fits(run.mask.where(run.mask.z % 8 > 0, 0), keep / "edited.fits")
remeasure(run, edited)
export(run, out, format="clean")
plot_overlay(source, image, out.with_suffix(".png"))
~ write_overlays(run, image, out)
~ with local_cluster(): drain(normalize(cube, noise))
train_networks(out, cube=cube, truth=truth, samples=500, only="classifier")
$ --help
$ demo -o {out}
$ simulate -o {out} --shape {shape[0]},{shape[1]},{shape[2]} --sources {count}
$ find {file} -o {out} --method lisa
$ export {run.folder} -o {out} --format sofia
$ merge {run.folder} {again.folder} -o {out}
$ join {run.folder} 1 2 -o {out}
$ split {run.folder} 1 --at {halves[0]} --at {halves[1]} -o {out}
$ remeasure {run.folder} {edited} -o {out}
$ overlay {run.folder} {image} -o {out}
$ match {run.folder} {truth_file} -o {out}.ecsv
$ score {run.folder} {truth_file}
$ roc {file} {truth_file} -o {out}
$ measure {file} {truth_file} -o {out}
$ inject {run.folder} -o {out} --count 5
$ train -o {out} --cube {file} --truth {truth_file} --samples 500 --only classifier
"""
OPTICAL = """
drain(simulate_field(shape, count, step=step)[0]), field_objects(truth)
drain(remove_continuum(cube, noise))
drain(remove_sky(cube, noise))
lines = find_lines(cube, noise)
find_continuum_sources(cube, noise)
extract_spectra(cube, noise, places)
measure_lines(cube, lines, noise)
export(run, out, format="marz")
planes = measure_planes(filtered)
whitened = whiten(filtered, planes=planes); drain(whitened)
test = max_test(whitened, false_alarm=0.04); test.peaks
white = sample_continuum(cube, noise)
sample_lines(cube, noise, test, white=white)
~ fit = find(cube, method="selfi").selfi
plot_objects(fit, out.with_suffix(".png")), plot_chain(fit, path=out.with_suffix(".png"))
$ find {file} -o {out} --method selfi
"""
ROWS = """
saved = keep / "catalog.ecsv"; saved.write_bytes(ecsv_bytes(catalog))
hi_mass(catalog, "Planck18", frame="CMB")
match_sources(catalog, catalog)
score(catalog, catalog)
match_counterparts(catalog, catalog["ra", "dec"])
identify_lines(catalog, blind=True)
line_candidates(catalog, blind=True)
export(catalog, out, format="votable")
export(catalog, out, format="fits")
export(catalog, out, format="csv")
export(catalog, out, format="ds9")
export(catalog, out, format="sdc2")
export(catalog, out, format="fits", ids=catalog["id"][::2])
export(catalog, out, format="fits", marks=marks)
Completeness.of(injected)
$ lines {saved} --blind -o {out}.ecsv
$ export {saved} -o {out} --format votable
"""
UNTIMED = {"slurm_cluster", "kubernetes_cluster"}  # they need a cluster, which tests/integration starts
ONCE = "--help|demo|train|plot_roc|plot_chain"  # cases whose time the cube hardly sets
# Each cube is judged against a base: (its name, the most that it may cost over that).
LIMITS = {"large": ("small", 12), "crowded": ("large", 12)}
LIMITS |= dict.fromkeys(("planes", "spectra", "blank"), ("large", 3))  # of as many voxels and sources
FLOOR = 0.03  # seconds; shorter times are mostly chance
KINDS = {  # cases, and the small cube's channels, voxels and sources
    "radio": (CUBES + RADIO, 256, 2e6, 12),
    "optical": (CUBES + OPTICAL, 500, 0.6e6, 6),
    "rows": (ROWS, 0, 0, 1000),
}


def drain(cube):
    """Compute every tile and drop it, as the next step of a pipeline would."""
    corner = (slice(1),) * cube.ndim
    cube.data.map_blocks(lambda block: block[corner].copy(), chunks=(1,) * cube.ndim).compute()


def cube_inputs(kind, name, scale, keep):
    _, channels, voxels, count = KINDS[kind]
    voxels *= scale * (1 if name == "small" else 10)
    channels = {"small": channels, "planes": 16, "spectra": 24 * channels}.get(name, 2 * channels)
    side, count = round((voxels / channels) ** 0.5), round(count * scale * (10 if name == "crowded" else 1))
    shape, step = (channels, side, side), min(1.25, 4500 / channels)
    filled = side // 3 if name == "blank" else side
    where = np.random.default_rng(0).uniform(0.1, 0.9, (count, 3)) * (channels, filled, filled)
    sources = [dict(zip("zyx", place, strict=True), flux=200) for place in where]
    if kind == "radio":
        cube, truth = cubeflow.simulate_cube(shape, sources, channel=max(30e3, 3e6 / channels))
    else:
        cube, truth = cubeflow.simulate_field(shape, sources, step=step)
    if name == "blank":
        cube = cube.where((cube.x < filled) & (cube.y < filled))
    file = cubeflow.write_fits(cube, keep / "cube.fits")
    truth.write(truth_file := keep / "truth.ecsv")
    places = truth["x", "y", "z"]
    (sofia_par := keep / "sofia.par").write_text(f"input.data = {file}\n")
    sky = cubeflow.Geometry.of(cube).wcs.celestial.to_header()
    fits.writeto(image := keep / "image.fits", cube[0].values, sky)
    del cube  # the cases take the store, and would otherwise time the simulator
    return locals()


def row_inputs(kind, name, scale, keep):
    """One search's rows, repeated over the sky at a steady density."""
    count, rng = round(KINDS[kind][3] * scale * (1 if name == "small" else 10)), np.random.default_rng(0)
    catalog = cubeflow.find(cubeflow.simulate_cube((128, 64, 64), 5)[0], progress=False).catalog
    catalog = catalog[rng.integers(len(catalog), size=count)]
    catalog["id"], catalog["name"] = np.arange(1, count + 1), [f"source {n}" for n in range(count)]
    for axis, offset in zip(("ra", "dec"), rng.random((2, count)) * count**0.5 / 30, strict=True):
        catalog[axis] += offset
    marks = catalog["ra", "dec", "freq"][::2]
    marks["mark"] = "reject"
    injected = Table({name: rng.lognormal(size=count) for name in ("flux", "width", "size")})
    injected.update({f"measured_{name}": np.ma.array(injected[name]) for name in injected.colnames})
    injected["found"] = injected["flux"] > rng.lognormal(size=count)
    return locals()


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


class Bench(dict):
    """The names of one cube's cases. A missing one is made, untimed, by the case that assigns it."""

    def __init__(self, cases, inputs):
        super().__init__(inputs, np=np, drain=drain, ecsv_bytes=ecsv_bytes)
        self.makers = {name: case for case in cases for name in re.findall(r"^(?:~ )?(\w+) = ", case)}

    def __missing__(self, name):
        if name in self.makers:
            self.run(self.makers[name])
            return self[name]
        return getattr(cubeflow, name)

    def run(self, case):
        """CPU seconds, wall seconds and megabytes."""
        is_command = case[0] == "$"
        code = compile(f"f{case[2:]!r}" if is_command else case.lstrip("~ "), "case", "exec")
        for name in code.co_names:
            if self.makers.get(name, case) != case:
                self[name]
        with tempfile.TemporaryDirectory(dir=self["keep"]) as folder:
            self["out"] = Path(folder, "out")
            return time_command(case[2:].format_map(self).split()) if is_command else time_call(code, self)


def time_command(words):
    before = sum(os.times()[2:4])
    wall, gigabytes = measure([sys.executable, "-m", "cubeflow", *words])
    return sum(os.times()[2:4]) - before, wall, 1000 * gigabytes


def time_call(code, names):
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak of resident memory
    held, cpu, wall = megabytes("VmRSS"), time.process_time(), time.perf_counter()
    with contextlib.redirect_stderr(io.StringIO()):  # progress bars
        exec(code, {}, names)
    return time.process_time() - cpu, time.perf_counter() - wall, megabytes("VmHWM") - held


def time_cases(kind, name, chosen, scale, failed):
    """Yield each case with its costs on one cube."""
    with tempfile.TemporaryDirectory() as keep:
        inputs = (row_inputs if kind == "rows" else cube_inputs)(kind, name, scale, Path(keep))
        bench = Bench(cases_of(kind), inputs)
        for case in chosen:
            try:
                yield case, bench.run(case)
            except (Exception, SystemExit) as error:
                print(f"FAILED {kind} {name}: {case}: {error!r}", file=sys.stderr)
                failed.append(case)


def cases_of(kind):
    return [line for line in KINDS[kind][0].splitlines() if line]


def runs_on(case, name, everywhere):
    if re.search(ONCE, case):
        return name == "small"
    return everywhere or name in ("small", "large") or case[0] not in "$~"


def check_coverage():
    """Stop if a public function or a command has no case. Classes are records of results or settings."""
    from cubeflow.cli import commands
    from cubeflow.exports.exporters import FORMATS

    text = "".join(cases for cases, *_ in KINDS.values())
    functions = {name for name in cubeflow.__all__ if not isinstance(getattr(cubeflow, name), type)}
    missing = functions - UNTIMED - set(re.findall(r"(\w+)\(", text))
    missing |= set(commands.commands) - set(re.findall(r"\$ (\w+)", text))
    missing |= set(FORMATS) - set(re.findall(r'format="(\w+)"', text))
    if missing:
        sys.exit(f"no case times {', '.join(sorted(missing))}")


def worst_gap(costs):
    """(gap, its cube, the ratio of CPU times)."""
    ratios = {
        name: costs[name][0] / max(costs[base][0], FLOOR)
        for name, (base, _) in LIMITS.items()
        if {name, base} <= set(costs)
    }
    gaps = [(ratio / LIMITS[name][1], name, ratio) for name, ratio in ratios.items()]
    return max(gaps, default=(0, "", 0))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that picks cases")
    parser.add_argument("--scale", type=float, default=1, help="multiplies voxels, sources and rows")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--cubes", nargs="+", choices=["small", *LIMITS], default=["small", *LIMITS])
    parser.add_argument("--all", action="store_true", help="run commands and slow cases on every cube")
    options, results, failed = parser.parse_args(), {}, []
    check_coverage()
    logging.getLogger("cubeflow").setLevel(logging.ERROR)
    for kind in options.kinds:
        chosen = [case for case in cases_of(kind) if re.search(options.pattern, case)]
        calls = [case for case in chosen if case[0] != "$"]
        list(time_cases(kind, "small", calls, 0.5, failed) if calls else ())  # imports, and loads the kernels
        for name in options.cubes:
            cases = [case for case in chosen if runs_on(case, name, options.all)]
            if cases and (kind != "rows" or name in ("small", "large")):
                for case, costs in time_cases(kind, name, cases, options.scale, failed):
                    results.setdefault((kind, case), {})[name] = costs
                    print(f"{kind} {name} {costs[0]:.2f} s {costs[2]:.0f} MB: {case}", file=sys.stderr)
    print(f"{'gap':>5}  {'worst ratio':15}{''.join(f'{name:>18}' for name in options.cubes)}")
    for (kind, case), costs in sorted(results.items(), key=lambda item: worst_gap(item[1]), reverse=True):
        gap, name, ratio = worst_gap(costs)
        cells = ("{:7.2f}{:6.2f}{:5.0f}".format(*costs[n]) if n in costs else " " * 18 for n in options.cubes)
        print(f"{gap:5.2f}{'!' if gap > 1 else ' '} {name:8}{ratio:6.1f} {''.join(cells)}  {kind}: {case}")
    sys.exit(f"failed: {sorted(set(failed))}" if failed else 0)


if __name__ == "__main__":
    main()
