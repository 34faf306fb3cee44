"""The pictures of the optical methods."""

import numpy as np

import cubeflow
from docs.figures.panels import panels, show

FIELD = {"start": 6800, "edge": 0, "blanks": False, "seed": 1}


def optical():
    bodies = [
        {"kind": "star", "x": 12, "y": 30, "magnitude": 22},
        {"kind": "passive", "x": 30, "y": 30, "redshift": 0.6, "magnitude": 23},
        {"kind": "lya", "x": 22, "y": 11, "wavelength": 7050, "flux": 300},
    ]
    cube = cubeflow.simulate_field((400, 42, 42), bodies, **FIELD)[0].compute()
    filtered = cubeflow.matched_filter(cube, cubeflow.measure_noise(cube), width=200).values
    figure, (white, lines, spectrum) = panels(3, width_ratios=[1, 1, 1.7])
    show(white, cube.mean("z"), "White light", vmin=-0.1, vmax=1)
    show(lines, np.nanmax(filtered, 0), "Each spectrum's highest S/N")
    spectrum.plot(
        cube.wavelength, (cube / np.sqrt(cube.variance))[:, 11, 22], color="0.7", lw=0.6, label="cube"
    )
    spectrum.plot(cube.wavelength, filtered[:, 11, 22], label="filtered")
    spectrum.set(title="Through the Lyα emitter", xlabel="wavelength (Å)", ylabel="S/N")
    spectrum.legend()
    return figure


def selfi():
    pair = [{"x": x, "y": 20, "z": 100, "flux": 2000} for x in (18, 22)]
    cube = cubeflow.simulate_field((200, 40, 40), pair, **FIELD)[0].compute()
    return cubeflow.plot_chain(cubeflow.find(cube, method="selfi", progress=False), source=1)


def redshifts():
    galaxy = {"kind": "galaxy", "x": 15, "y": 15, "redshift": 0.35, "flux": 2500, "magnitude": 21.5}
    cube = cubeflow.simulate_field((1700, 30, 30), [galaxy], **FIELD | {"start": 4800})[0].compute()
    fit = cubeflow.measure(cube, {"x": [15.0], "y": [15.0]}, progress=False)
    spectrum, row = fit.spectra.isel(source=0), fit.catalog[0]
    figure, ax = panels(1, 3)
    for name, colour, width in [("flux", "0.7", 0.5), ("model", "C1", 0.8), ("continuum", "C0", 0.8)]:
        ax.plot(spectrum.wavelength, spectrum[name], color=colour, lw=width, label=name)
    for line in fit.lines[fit.lines["snr"] > 5]:
        place = {"ha": "right", "va": "top", "transform": ax.get_xaxis_transform()}
        ax.text(line["wavelength"] - 5, 0.98, line["name"], rotation=90, fontsize=7, **place)
    ax.set(title=f"redshift {row['redshift']:.4f}, with a probability of {row['redshift_probability']:.2f}")
    ax.set(xlabel="wavelength (Å)", ylabel="10⁻²⁰ erg/s/cm²/Å")
    ax.legend(loc="upper center", ncols=3)
    return figure


def resolved():
    disc = {"kind": "galaxy", "x": 30, "y": 30, "redshift": 0.1, "flux": 60_000, "magnitude": 23}
    disc |= {"size": 2, "rotation": 200, "axis_ratio": 0.6}
    cube = cubeflow.simulate_field((240, 60, 60), [disc], **FIELD | {"start": 7080})[0].compute()
    maps = cubeflow.find(cube, progress=False).source(1).moments
    figure, axes = panels(3, 2.3)
    colours = {"moment0": "magma", "moment1": "RdBu_r", "dispersion": "viridis"}
    for ax, (name, cmap) in zip(axes, colours.items(), strict=True):
        unit = "10⁻²⁰ erg/s/cm²/arcsec²" if name == "moment0" else "km/s"
        figure.colorbar(show(ax, maps[name], name, cmap=cmap), label=unit)
    return figure
