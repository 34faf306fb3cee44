"""What the manual says of the code, where no doctest can check it."""

import ast
import inspect
import re
import shlex
from pathlib import Path

import click
import pytest
from numpydoc.docscrape import FunctionDoc

import cubeflow
from cubeflow.cli import commands

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def shell_examples():
    blocks = re.findall(r"```sh\n(.*?)```", "".join(page.read_text("utf-8") for page in PAGES), re.S)
    lines = "".join(blocks).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("cubeflow ")]


def parse(name, *arguments):
    commands.commands[name].make_context(name, list(arguments))


def test_each_shell_example_is_a_command_with_its_own_options():
    examples = shell_examples()
    assert len(examples) > 20
    for words in examples:
        parse(*words)
    with pytest.raises(click.NoSuchOption):
        parse("find", "cube.fits", "-o", "run", "--treshold", "5")


def test_each_message_in_the_list_of_errors_is_in_the_code():
    trees = [ast.parse(path.read_text("utf-8")) for path in (ROOT / "cubeflow").rglob("*.py")]
    texts = "\n".join(str(n.value) for tree in trees for n in ast.walk(tree) if isinstance(n, ast.Constant))
    messages = re.findall(r'^\| "(.+?)" \|', (ROOT / "docs/errors.md").read_text("utf-8"), re.M)
    assert len(messages) > 20
    assert [message for message in messages if message not in texts] == []


def test_the_citation_is_of_this_version():
    assert f"\nversion: {cubeflow.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")


def test_each_public_function_documents_its_parameters_and_what_it_returns():
    functions = filter(inspect.isfunction, (getattr(cubeflow, name) for name in cubeflow.__all__))
    sections = {each.__name__: FunctionDoc(each) for each in functions}
    assert len(sections) > 60
    assert [name for name, doc in sections.items() if not doc["Parameters"]] == []
    assert [name for name, doc in sections.items() if not (doc["Returns"] or doc["Yields"])] == []
