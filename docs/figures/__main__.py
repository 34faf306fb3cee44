"""Draw the manual's pictures: `python -m docs.figures FOLDER [NAME ...]`."""

import inspect
import sys
from pathlib import Path

import matplotlib as mpl

from docs.figures import optical, radio

STYLE = {"font.size": 9, "axes.titlesize": 9.5, "legend.frameon": False, "image.origin": "lower"}


def main(folder, *names):
    for module in (radio, optical):
        for name, draw in inspect.getmembers(module, inspect.isfunction):
            if draw.__module__ == module.__name__ and name in (names or [name]):
                path = Path(folder) / f"{name.replace('_', '-')}.png"
                with mpl.rc_context(STYLE):
                    draw().savefig(path, dpi=130)


if __name__ == "__main__":
    main(*sys.argv[1:])
