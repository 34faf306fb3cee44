"""How cubes, results and sources look in Jupyter."""

import base64
from typing import Any

import jinja2

from cubeflow.core.sky_positions import column
from cubeflow.run.result import Result
from cubeflow.viz import overview
from cubeflow.viz.source_plots import plot_source

TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("cubeflow.viz"), autoescape=True)
TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
_MOST_ROWS = 10


def as_html(item: Any) -> str:
    """What Jupyter shows for a `Result`, one of its sources, or `cube.cubeflow`.

    Parameters
    ----------
    item : Result, Detection or cube

    Returns
    -------
    str
        A fragment of HTML.
    """
    template = TEMPLATES.get_template("display.html")
    if isinstance(item, Result):
        count = len(item.catalog)
        heading = f"{count:,} source{'s' * (count != 1)}"
        if "lines" in item.tables:
            heading += f", {len(item.tables['lines']):,} emission lines"
        table, more = _table(item.catalog[:_MOST_ROWS]), max(count - _MOST_ROWS, 0)
        return template.render(heading=heading, facts=overview.facts(item), more=more, **table)
    if hasattr(item, "row"):
        image = base64.b64encode(plot_source(item)._repr_png_()).decode()
        return template.render(image=image, **_table(item.row.table))
    return template.render(facts=overview.cube_facts(item), unfold=True)


def _table(catalog: Any) -> dict[str, Any]:
    shown, flags = overview.shown_columns(catalog), column(catalog, "flag")
    rows = []
    for at, row in enumerate(catalog):
        texts = [each.text(at) for each in shown]
        rows.append([row["id"], row["name"], *texts, ", ".join(overview.flag_words(flags[at]))])
    headings = [(each.label, each.unit) for each in shown]
    return {"columns": [("id", ""), ("name", ""), *headings, ("flags", "")], "rows": rows}
