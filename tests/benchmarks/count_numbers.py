"""Count the hand-set numbers in some modules.

    python tests/benchmarks/count_numbers.py cubeflow/optical

`named` are the module constants that hold a number, and the fields of the classes in a `tuning.py`. A table
or a tuple counts once. `inline` are the literals within functions, but for 0 to 4, a half, and those up to
0.0001 that guard a division. The simulator is left out.
"""

import ast
import sys
from pathlib import Path


def numbers(node):
    return [n.value for n in ast.walk(node) if isinstance(n, ast.Constant) and type(n.value) in (int, float)]


def count(path):
    named = inline = 0
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.Assign | ast.AnnAssign) and numbers(node):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            named += len(target.elts) if isinstance(target, ast.Tuple) else 1
        elif isinstance(node, ast.ClassDef) and path.name == "tuning.py":
            named += sum(isinstance(field, ast.AnnAssign) for field in node.body)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            inline += sum(value not in (0, 0.5, 1, 2, 3, 4) and value > 1e-4 for value in numbers(node))
    return named, inline


if __name__ == "__main__":
    for root in map(Path, sys.argv[1:]):
        counts = [count(path) for path in root.rglob("*.py") if "simulate" not in path.parts]
        print(root, "named={} inline={}".format(*map(sum, zip(*counts, strict=True))))
