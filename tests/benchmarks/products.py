"""What the products and the report add to the time of `cubeflow find`, start-up included.

python tests/benchmarks/products.py CUBE [--repeats 3]
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from speed import measure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cube", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    arguments, runs = parser.parse_args(), {}
    for _ in range(arguments.repeats):
        with tempfile.TemporaryDirectory(dir=arguments.cube.parent) as folder:
            commands = {
                "find": ["find", str(arguments.cube), "-o", folder],
                "products": ["products", folder],
                "report": ["report", folder],
                "products --report": ["products", folder, "--report", "-o", f"{folder}/again"],
            }
            for name, command in commands.items():
                runs.setdefault(name, []).append(measure([sys.executable, "-m", "cubeflow", *command]))
    medians = {
        name: [statistics.median(each) for each in zip(*measured, strict=True)]
        for name, measured in runs.items()
    }
    for name, (seconds, gigabytes) in medians.items():
        print(f"{name:18} {seconds:6.1f} s {gigabytes:5.2f} GB {seconds / medians['find'][0]:5.0%} of find")


if __name__ == "__main__":
    main()
