"""Sphinx's settings for `make docs`. The pages are plain Markdown, to read in the repository too."""

import re
import sys
from pathlib import Path

from docutils import nodes
from docutils.utils.math import MathError
from docutils.utils.math.latex2mathml import tex2mathml
from sphinx.util import logging

import cubeflow

DOCS = Path(__file__).parent

project = html_title = "cubeflow"
release = cubeflow.__version__
copyright = "the cubeflow developers"
extensions = ["myst_nb", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx_copybutton"]
exclude_patterns = ["_build", "jupyter_execute", "**/.ipynb_checkpoints"]

myst_enable_extensions = ["deflist", "dollarmath", "html_image", "substitution"]
myst_heading_anchors = 4
nb_execution_mode = "off"  # the tests run the notebooks, and leave them in docs/notebooks
nb_output_stderr = "remove"  # progress bars
nb_merge_streams = True

smartquotes = False  # they would make a dash of the two hyphens before an option
default_role = "py:obj"  # a name in backticks links to its docstring
toc_object_entries_show_parents = "hide"
autodoc_default_options = {"exclude-members": "set"}  # matplotlib adds it to each class of figure
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autosummary_generate = False
numpydoc_show_class_members = False

html_theme = "furo"
html_static_path = ["style.css"]
html_css_files = ["style.css"]
html_math_renderer = "mathml"  # which browsers draw themselves, so that the site needs no network
html_copy_source = False
copybutton_exclude = ".gp, .go"  # prompts and outputs


def setup(app):
    sys.path.insert(0, str(DOCS.parent))
    from docs import reference

    app.config.myst_substitutions = reference.substitutions()
    reference.write_api(DOCS / "api")
    app.add_html_math_renderer("mathml", (_draw_math, None), (_draw_math, None))
    app.connect("source-read", _adapt)


def _draw_math(translator, node):
    try:
        translator.body.append(tex2mathml(node.astext(), as_block=isinstance(node, nodes.math_block)))
    except MathError as error:
        logging.getLogger(__name__).warning("%s", error, location=node)
    raise nodes.SkipNode


def _adapt(app, name, source):
    """In the site the notebooks lie among the pages, and a page that the index omits is listed last."""
    source[0] = source[0].replace("](../docs/", "](../").replace("](../notebooks/", "](notebooks/")
    if name == "index":
        placed = {name, *re.findall(r"^(?:.*<)?([\w/-]+)>?$", source[0], re.MULTILINE)}
        if others := sorted(page for page in app.env.found_docs - placed if not page.startswith("api/")):
            source[0] += "\n".join(["\n```{toctree}", ":caption: More", ":hidden:", "", *others, "```\n"])
