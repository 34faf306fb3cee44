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
