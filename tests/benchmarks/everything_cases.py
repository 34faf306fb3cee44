"""The cases that everything.py times, and the check that they leave no feature out.

Each line is a case. What it assigns serves the others, and everything_inputs.py gives the rest of the names.
`out` is a fresh path, `drain` computes a lazy cube, and `$` starts a command. Without --all, commands and the
cases after `~` run on the small and the large cube only.
"""

import re

import cubeflow

CUBES = """
opened = open_cube(file)
cube = convert(file, keep / "cube.zarr")
describe(file), plan(file), Geometry.of(opened).header
drain(opened)
drain(open_cube(zipped))
drain(opened.cubeflow.rebin((4, 2, 2)))
write_fits(cube, out)
drain(map_overlap(np.negative, cube, halo=2))
drain(rebin(cube, (4, 2, 2)))
noise = measure_noise(cube)
drain(normalize(cube, noise))
filtered = matched_filter(cube, noise); drain(filtered)
drain(add_sources(cube, [{"flux": 200}] * count)[0])
found = find(file, keep / "run")
~ find(file, out, store=out.with_suffix(".zarr"))
~ find(opened[1:] * 2)
~ find(file, region=f"x=0..{shape[2] // 2}")
~ find(file, region=region_file, flag=["z=3..5", sky_places], flag_radius=1)
~ find([cube[..., : shape[2] * 2 // 3], cube[..., shape[2] // 3 :]])
~ find(file, marks=marks)
run = found and open_run(keep / "run")
again = find(cube, keep / "again", min_reliability=0.6)
joint = merge([run, again], keep / "joint")
joint.by_cube
run.select(slice(None, None, 2)).marked(marks)
drain(run.mask)
drain(run.separated()["cleaned"])
write_products(run, out)
~ write_products(run, out, cleaned=True, ids=[1])
~ write_products(joint, out)
exported = export(run, keep / "mpdaf", format="mpdaf")
read_sources(exported)
write_report(run, out)
~ write_report(run, out, image=image)
with serve_report(run) as server: browse(server)
source = run.source(1)
source.cubelet, source.moments, source.spectrum, source.wcs, source.write(out.with_suffix(".fits"))
~ plot_result(run, out.with_suffix(".png")), plot_source(source, out.with_suffix(".png")), as_html(run)
score(run, truth).save(out)
measure(cube, places, out, stack=True)
~ inject(cube, out, count=5)
$ info {file}
$ convert {file} {out}
$ find {file} -o {out}
$ find {file} -o {out} --dry-run
$ find {file} -o {out} --region {region_file} --flag z=3..5
$ merge {run.folder} {again.folder} -o {out}
$ products {run.folder} -o {out}
$ report {run.folder} -o {out}
$ export {run.folder} -o {out} --format mpdaf
$ measure {file} {run.folder} -o {out}
$ inject {run.folder} -o {out} --count 5
"""
RADIO = """
drain(simulate_cube(shape, count)[0])
drain(from_spectral_cube(to_spectral_cube(cube)))
drain(open_cube(casa, beam=7))
~ find(casa, beam=7)
peaks = find_peaks(cube, noise)
seeds = estimate_reliability(peaks); seeds = seeds[seeds["reliability"] > 0.05]
classify_peaks(cube, seeds, noise)
regress_peaks(cube, seeds, noise)
masks = grow_masks(cube, seeds, noise)
drain(label_cube(cube, masks))
measure_sources(cube, masks, noise)
measure_wavelet_noise(cube)
drain(denoise(cube))
denoise(cube).compute()
drain(wavelet_transform(cube))
drain(inverse_wavelet_transform(wavelet_transform(cube)))
null = fit_null(cube)
likelihood = joint_likelihood(cube, null); drain(likelihood)
threshold = likelihood_threshold(likelihood)
find_islands(likelihood, threshold)
rate_candidates(cube, places, noise)
lisa_candidates(cube, noise)
find_absorption(cube, find_peaks(-cube, measure_noise(-cube)), noise, continuum_image=continuum)
drain(subtract_background(cube, noise))
drain(background(cube, noise))
find(cube, method="lisa")
~ find(cube, weights=even, primary_beam=even)
~ find(cube, noise_cube=abs(cube) * 0 + 1)
~ find(cube, gain=even)
~ find(cube, psf=psf, positions=places, continuum_image=continuum)
~ find(cube, networks=False, deblend=False, continuum=False)
~ find(-cube)
~ find([cube[..., : shape[2] // 2], 1.1 * cube[..., shape[2] // 2 - 4 :]])
~ find([cube[: shape[0] // 2], cube[shape[0] // 2 + 1 :]])
curves = roc_curves(cube, truth)
roc_summary(curves), plot_roc(curves, out.with_suffix(".png"))
run.moments()
source.mask, source.velocity_mask, source.pv, source.pv_minor
export(run, out, format="sofia")
mask = write_fits(run.mask, keep / "mask.fits")
read_masks(cube, mask)
measure(cube, mask=mask)
measure(cube, mask=run, line="HI")
find(file, mask=mask)
~ find_like_sofia(sofia_par, output=out)
join_sources(run, [1, 2])
halves = [f"{source.row['x'] - 1},{source.row['y']}", f"{source.row['x'] + 1},{source.row['y']}"]
split_source(run, 1, [tuple(map(float, each.split(","))) for each in halves])
edited = write_fits(run.mask.where(run.mask.z % 8 > 0, 0), keep / "edited.fits")
remeasure(run, edited)
export(run, out, format="clean")
plot_overlay(source, image, out.with_suffix(".png"))
plot_overlay(run, image, out.with_suffix(".png"))
~ write_overlays(run, image, out)
~ with local_cluster(): drain(normalize(cube, noise))
train_networks(out, cube=cube, truth=truth, samples=500, only="classifier")
$ --help
$ demo -o {out}
$ simulate -o {out} --shape {shape[0]},{shape[1]},{shape[2]} --sources {count}
$ find {file} -o {out} --method lisa
$ find {casa} -o {out} --beam 7
$ find {file} {zipped} -o {out}
$ find --config {sofia_par} -o {out}
$ export {run.folder} -o {out} --format sofia
$ export {run.folder} -o {out} --format clean
$ join {run.folder} 1 2 -o {out}
$ split {run.folder} 1 --at {halves[0]} --at {halves[1]} -o {out}
$ remeasure {run.folder} {edited} -o {out}
$ overlay {run.folder} {image} -o {out}
$ match {run.folder} {truth_file} -o {out}.ecsv
$ score {run.folder} {truth_file}
$ roc {file} {truth_file} -o {out}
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
~ find(cube, redshift_range=(0, 1.5), line_list=line_list)
measure(cube, sky_places, out)
measure(cube, segmentation=segmentation, image=image)
source.images, source.lines, source.maps, source.radial_profile
export(run, out, format="marz")
export(run, out.with_suffix(".csv"), marks=redshifts)
planes = measure_planes(filtered)
whitened = whiten(filtered, planes=planes); drain(whitened)
test = max_test(whitened, false_alarm=0.04); test.peaks
white = sample_continuum(cube, noise)
sample_lines(cube, noise, test, white=white)
fit = find(cube, method="selfi").selfi
~ find(cube, method="selfi", posterior="paper", false_discovery=0.1, sources=places)
plot_objects(fit, out.with_suffix(".png")), plot_chain(fit, path=out.with_suffix(".png"))
$ find {file} -o {out} --method selfi
$ measure {file} {run.folder} --spectra -o {out}
$ export {run.folder} -o {out} --format marz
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
completeness = Completeness.of(injected)
completeness.probability(injected["flux"]), completeness.save(out)
$ lines {saved} --blind -o {out}.ecsv
$ match {saved} {saved} -o {out}.ecsv
$ export {saved} -o {out} --format votable
"""
CASES = {
    kind: text.strip().replace("\n\n", "\n").splitlines()
    for kind, text in {"radio": CUBES + RADIO, "optical": CUBES + OPTICAL, "rows": ROWS}.items()
}
ONCE = "--help|demo|train|plot_roc|plot_chain"  # cases whose time the cube hardly sets

_NEED_A_CLUSTER = "slurm_cluster kubernetes_cluster"  # tests/integration starts one for each
_READ_NO_DATA = "files geometry need_cube need_masks product_maker row_of starting_at tables"
_ALIASES = "plot"  # of `plot_result` and `plot_source`
# The options of `find` that bring no code of their own, since they set a number or repair a header.
_PLAIN_OPTIONS = """
tile threshold min_width mask_clip models denoise_k null_model likelihood_threshold domains border false_alarm
axes hdu stokes seeing lsf rest_frequency unit cards workers scheduler
"""


def untimed():
    """The functions, results' methods, options of `find`, commands and exports that no case names."""
    from cubeflow.cli import commands
    from cubeflow.exports.exporters import FORMATS

    results = cubeflow.RadioResult, cubeflow.OpticalResult, cubeflow.Detection, cubeflow.OpticalDetection
    members = [(name, getattr(each, name)) for each in results for name in dir(each) if name[0] != "_"]
    features = {
        r"(\w+)\(": {name for name in cubeflow.__all__ if not isinstance(getattr(cubeflow, name), type)},
        r"\.(\w+)": {name for name, each in members if hasattr(each, "__get__")},
        r"(\w+)=": set(cubeflow.FindOptions.__annotations__),
        r"\$ (\w+)": set(commands.commands),
        r'format="(\w+)"': set(FORMATS),
    }
    text = "\n".join(case for cases in CASES.values() for case in cases)
    missing = set().union(*(names - set(re.findall(pattern, text)) for pattern, names in features.items()))
    return sorted(missing - set(f"{_NEED_A_CLUSTER} {_READ_NO_DATA} {_ALIASES} {_PLAIN_OPTIONS}".split()))
