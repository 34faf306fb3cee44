"""The pictures of the radio methods."""

import numpy as np

import cubeflow
from docs.figures.panels import panels, show

RMS = cubeflow.Instrument().rms
FAINT = {"x": 32, "y": 32, "z": 100, "flux": 75, "hi_size": 10, "rotation": 100, "inclination": 60}


def source():
    disc = {"x": 32, "y": 32, "z": 64, "flux": 4000, "hi_size": 70, "rotation": 170, "inclination": 55}
    cube, _ = cubeflow.simulate_cube((128, 64, 64), [disc | {"pa": 50}], population=cubeflow.Population())
    return cubeflow.find(cube.compute(), progress=False).source(1, velocity=True).plot()


def noise():
    cube, _ = cubeflow.simulate_cube((256, 96, 96), 0, rfi=0.06, noise_slope=0.3, seed=2)
    cube = (cube * (1 + ((cube.x - 48) ** 2 + (cube.y - 48) ** 2) / 48**2)).compute()
    model = cubeflow.measure_noise(cube)
    figure, (band, field, lags) = panels(3, width_ratios=[1.5, 1, 1])
    band.semilogy(1e6 * model.channel)
    band.set(title="The level of each channel", xlabel="channel", ylabel="σ (µJy/beam)")
    figure.colorbar(show(field, model.field.mean(0), "The field", cmap="viridis"), shrink=0.7)
    reach = len(model.sky_correlation) // 2
    lags.plot(model.sky_correlation[reach, reach:][:10], "o-")
    lags.set(title="Correlation on the sky", xlabel="lag (pixels)")
    return figure


def background():
    galaxy = FAINT | {"flux": 500, "hi_size": 25, "z": 128}
    faults = {"stripes": 0.5, "standing_waves": 0.6, "continuum": 4, "unsubtracted": 3}
    cube = cubeflow.simulate_cube((256, 64, 64), [galaxy], seed=1, **faults)[0].compute()
    model = cubeflow.measure_noise(cube)
    parts = {
        "The cube": cube,
        "The fitted background": cubeflow.background(cube, model),
        "What is searched": cubeflow.subtract_background(cube, model),
    }
    figure, axes = panels(3, sharey=True)
    for ax, (title, part) in zip(axes, parts.items(), strict=True):
        across = part[:, :, 30:35].mean("x").values.T / RMS
        image = ax.imshow(across, vmin=-3, vmax=3, cmap="RdBu_r", aspect="auto")
        ax.set(title=title, xlabel="channel")
    axes[0].set(ylabel="y (pixels)")
    figure.colorbar(image, label="σ")
    return figure


def matched():
    cube = cubeflow.simulate_cube((200, 64, 64), [FAINT])[0].compute()
    filtered = cubeflow.matched_filter(cube, cubeflow.measure_noise(cube), size=1.4, width=190).values
    figure, (plane, image, spectrum) = panels(3, width_ratios=[1, 1, 1.5])
    show(plane, cube[100] / RMS, "The galaxy's central channel", vmin=-3, vmax=7)
    show(image, filtered[100], "The same, filtered", vmin=-3, vmax=7)
    spectrum.plot(cube[:, 32, 32] / RMS, color="0.7", lw=0.8, label="the cube")
    spectrum.plot(filtered[:, 32, 32], label="filtered")
    spectrum.set(title="Through the galaxy", xlabel="channel", ylabel="S/N")
    spectrum.legend(loc="upper left")
    return figure


def reliability():
    cube = cubeflow.simulate_cube((600, 160, 160), 70, flux_range=(15, 120))[0].compute()
    peaks = cubeflow.find_peaks(cube, cubeflow.measure_noise(cube))
    rated, edges = cubeflow.estimate_reliability(peaks), np.arange(4.3, 9, 0.25)
    figure, (counts, odds) = panels(2, sharex=True)
    counts.hist(peaks["snr"], edges, log=True, label="positive peaks")
    counts.hist(-peaks["snr"], edges, histtype="step", lw=1.5, label="negative peaks")
    counts.set(xlabel="|S/N|", ylabel="number", xlim=edges[[0, -1]])
    counts.legend()
    odds.plot(rated["snr"], rated["reliability"], ".")
    odds.axhline(0.5, color="0.5", ls="--")
    odds.set(xlabel="S/N", ylabel="reliability")
    return figure


def networks():
    cube, truth = cubeflow.simulate_cube((400, 128, 128), 45, flux_range=(25, 250), seed=1)
    catalog = cubeflow.find(cube.compute(), progress=False).catalog
    matches = cubeflow.match_sources(catalog, truth)
    found, true = catalog[matches["best"]], truth["flux"][matches["truth_row"][matches["best"]]]
    figure, axes = panels(2, sharey=True)
    for ax, name, title in zip(axes, ["flux_mask", "flux_net"], ["The mask", "The regressor"], strict=True):
        ax.errorbar(found["snr"], found[name] / true, found[f"{name}_err"] / true, fmt="o", ms=3, lw=0.7)
        ax.axhline(1, color="0.5", ls="--")
        ax.set(title=f"{title}: {name}", xlabel="snr", ylim=(0, 2.2))
    axes[0].set(ylabel="measured / true flux")
    return figure


def deblending():
    disc = {"y": 32, "rotation": 150, "inclination": 55}
    one = disc | {"x": 26, "z": 44, "pa": 0, "flux": 1500, "hi_size": 45}
    other = disc | {"x": 39, "z": 50, "pa": 70, "flux": 1000, "hi_size": 35}
    cube = cubeflow.simulate_cube((96, 64, 64), [one, other])[0].compute()
    labels = cubeflow.find(cube, progress=False).mask.values
    figure, (sky, across) = panels(2, 3, width_ratios=[1, 1.5])
    show(sky, cube[25:70].sum("z"), "Summed along the band")
    across.imshow(cube[:, 28:37].sum("y").T, cmap="gray_r", aspect="auto")
    across.set(title="A slice through both", xlabel="channel", ylabel="x (pixels)")
    for label in range(1, labels.max() + 1):
        for ax, outline in [(sky, (labels == label).any(0)), (across, label == labels[:, 32].T)]:
            ax.contour(outline, [0.5], colors=f"C{label - 1}", linewidths=1.2)
    return figure


def measurement():
    galaxy = FAINT | {"z": 64, "flux": 2500, "hi_size": 40, "rotation": 150, "pa": 50}
    result = cubeflow.find(cubeflow.simulate_cube((128, 64, 64), [galaxy])[0].compute(), progress=False)
    cube, row, mask = result.cube, result.catalog[0], result.mask.values > 0
    figure, (sky, line) = panels(2, 3, width_ratios=[1, 1.7])
    show(sky, cube[40:90].sum("z"), "The mask, and pa")
    sky.contour(mask.any(0), [0.5], colors="C0", linewidths=1.2)
    angle = np.radians(row["pa"])
    sky.arrow(row["x"], row["y"], -14 * np.sin(angle), 14 * np.cos(angle), color="C1", head_width=1.5)
    spectrum = (cube * mask).sum(["y", "x"])
    velocity = (cube.velocity - row["velocity"]) / (1 + row["redshift"])
    line.step(velocity, spectrum / spectrum.max(), where="mid")
    for name, level in [("w20", 0.2), ("w50", 0.5)]:
        line.plot([-row[name] / 2, row[name] / 2], [level, level], "|-", color="C1")
        line.text(0, level + 0.02, name, ha="center")
    line.set(title="The spectrum in the mask", xlabel="rest-frame km/s", ylabel="share of the peak")
    line.set(xlim=(-300, 300))
    return figure


def dirty_beam():
    dirty = cubeflow.Instrument(pixel=2, uv_gaps=0.25, quiet_core=0.35, uncleaned=1).dirty_beam()
    offsets = (np.arange(len(dirty)) - len(dirty) // 2) * 2 / 7  # in beams of 7″, with pixels of 2″
    radius, radii = np.hypot.outer(offsets, offsets), np.linspace(0, 4, 17)
    gaussian = 0.5 ** ((2 * radius) ** 2)
    figure, (image, growth) = panels(2, 3, width_ratios=[1, 1.5])
    core = dirty[np.ix_(abs(offsets) < 5, abs(offsets) < 5)]
    figure.colorbar(show(image, core, "A dirty beam of peak 1", vmin=-0.1, vmax=0.1, cmap="RdBu_r"))
    for name, beam in [("cleaned", gaussian), ("not cleaned", dirty)]:
        growth.plot(radii, [beam[radius <= each].sum() / gaussian.sum() for each in radii], label=name)
    growth.set(title="A point source", xlabel="radius of the mask (beams)", ylabel="summed / true flux")
    growth.legend()
    return figure


def absorption():
    cube, _ = cubeflow.simulate_cube((160, 64, 64), 0)
    point = 0.5 ** (((cube.y - 32) ** 2 + (cube.x - 32) ** 2) / 1.56)
    cube = (cube + 1.2e-3 * point * np.exp(-0.4 * 0.5 ** (((cube.z - 80) / 3) ** 2))).compute()
    (row,) = cubeflow.find(cube, progress=False).absorption
    figure, ax = panels(1)
    ax.step(cube.z, 1e3 * cube[:, 32, 32], where="mid", color="0.3", lw=0.8)
    ax.axhline(level := 1e3 * row["continuum_level"], ls="--", label="continuum_level")
    ax.plot([row["z"]] * 2, [level, level - 1e3 * row["depth"]], "_-", color="C1", label="depth")
    ax.set(title=f"tau = {row['tau']:.2f} ± {row['tau_err']:.2f}; the truth is 0.40")
    ax.set(xlabel="channel", ylabel="mJy/beam")
    ax.legend(loc="lower left")
    return figure


def denoise():
    galaxy = FAINT | {"z": 64, "flux": 500, "hi_size": 35, "rotation": 170, "pa": 90}
    cube = cubeflow.simulate_cube((128, 64, 64), [galaxy])[0].compute()
    parts = {"The cube": cube} | {
        f"Denoised, scales={scales}": cubeflow.denoise(cube, scales=scales) for scales in (2, 4)
    }
    figure, axes = panels(3, sharey=True)
    for ax, (title, part) in zip(axes, parts.items(), strict=True):
        figure.colorbar(ax.imshow(part.values[:, 32].T / RMS, cmap="gray_r", aspect="auto"))
        ax.set(title=title, xlabel="channel")
    axes[0].set(ylabel="x (pixels)")
    return figure


def lisa():
    cube = cubeflow.simulate_cube((400, 64, 64), [FAINT | {"z": 200}])[0].compute()
    binned = cubeflow.rebin(cube / RMS, {"z": 4}).compute()
    clean, negated = (cubeflow.denoise(each, scales=2, levels=2).compute() for each in (binned, -binned))
    null = cubeflow.fit_null(negated, "landau", pool=8)
    test, control = (cubeflow.joint_likelihood(each, null, window=5).compute() for each in (clean, negated))
    figure, (spectrum, statistic) = panels(2)
    spectrum.step(binned.z, binned[:, 32, 32], where="mid", color="0.7", label="binned")
    spectrum.plot(clean.z, clean[:, 32, 32], label="denoised")
    spectrum.set(xlabel="channel", ylabel="σ of a channel")
    spectrum.legend(loc="upper left")
    statistic.plot(test.z, test[:, 32, 32])
    statistic.axhline(cubeflow.likelihood_threshold(control), color="C1", ls="--", label="threshold")
    statistic.set(xlabel="channel", ylabel="T")
    statistic.legend()
    return figure
