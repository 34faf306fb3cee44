"""Print the first rows of a table."""

from typing import Any

import click

_MOST_SHOWN = 15


def show(table: Any, formats: dict[str, str], rows: int | None = None) -> None:
    """Those columns of `formats` that the table has. `rows` counts those of a table that is already cut."""
    shown = table[[name for name in formats if name in table.colnames]][:_MOST_SHOWN]
    for name in shown.colnames:
        shown[name].format = formats[name] or None
    if len(shown):
        click.echo("\n".join(shown.pformat(max_lines=-1, max_width=-1)))
    if more := (rows or len(table)) - len(shown):
        click.echo(f"... and {more} more")


def show_radio(catalog: Any) -> None:
    """Where each source is on the sky and in velocity, or as much of that as is known."""
    import numpy as np
    from astropy.table import Column

    from cubeflow.core.sky_columns import sexagesimal
    from cubeflow.core.sky_positions import column, sky_names

    def is_known(name: str) -> bool:
        return bool(np.isfinite(column(catalog, name)).any())

    shown, formats = catalog.copy(copy_data=False), {"id": "d"}
    if not is_known((sky := sky_names(catalog))[0]):
        formats |= dict.fromkeys("xy", ".1f")
    elif sky[0] == "ra":
        shown, formats = shown[:_MOST_SHOWN], formats | dict.fromkeys(sky, "")
        places = np.nan_to_num([column(shown, name) for name in sky])
        shown["ra"] = [sexagesimal(ra / 15, 2, ":") for ra in places[0]]
        shown["dec"] = ["+-"[int(dec < 0)] + sexagesimal(abs(dec), 1, ":") for dec in places[1]]
    else:
        formats |= dict.fromkeys(sky, ".5f")
    is_millimetre = bool((column(catalog, "freq", "GHz") > 10).any())
    if "line_candidates" in catalog.colnames or (is_millimetre and (column(catalog, "redshift") > 0.1).any()):
        shown["freq"] = Column(column(shown, "freq", "GHz"), unit="GHz")
        formats |= {"freq": ".4f"} | ({"line": "", "redshift": ".4f"} if is_known("redshift") else {})
    else:
        formats |= {"velocity": ".1f"} if is_known("velocity") else {"z": ".1f"}
    flux = (
        "voxel_sum"
        if not is_known("flux")
        else "flux_kms"
        if is_millimetre and is_known("flux_kms")
        else "flux"
    )
    formats |= {flux: ".4g", f"{flux}_err": ".2g", f"{flux}_limit": ".4g", "true_flux": ".4g"}
    show(shown, formats | {"w20": ".0f", "snr": ".1f", "reliability": ".2f", "flags": ""}, len(catalog))
