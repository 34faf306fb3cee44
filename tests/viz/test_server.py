"""The served report, as its page asks it. tests/peers drives the page itself."""

# ruff: noqa: F811 (fixtures are imported from runs.py)

import json
import signal
import socket
import threading
from dataclasses import replace
from http.client import HTTPConnection
from urllib.parse import urlsplit

from hypothesis import example, given
from hypothesis import strategies as st

import cubeflow
from cubeflow.io.storage.location import Location
from cubeflow.io.tables.marks import one_line, read_marks
from cubeflow.run.folder.run_tables import open_tables
from cubeflow.viz.report.saved_marks import SavedMarks
from cubeflow.viz.report.server import ReportServer
from tests.runs import run, saved_run  # noqa: F401
from tests.viz.test_report import Page, unpack


def ask(server, what="", request=None, token=None):
    url = urlsplit(server.url)
    connection = HTTPConnection(url.hostname, url.port)
    try:
        path = (url.path if token is None else token) + what
        connection.request("GET" if request is None else "POST", path, request and json.dumps(request))
        answer = connection.getresponse()
        return answer.status, answer.read().decode()
    finally:
        connection.close()


def say(server, row, time=1, token=None, **said):
    edits = [{"row": row, "time": time, "said": said}]
    return ask(server, "marks", {"browser": "b", "revision": 0, "edits": edits}, token)


def test_only_the_token_opens_the_run(run):
    with cubeflow.serve_report(run) as server:
        assert urlsplit(server.url).hostname == "127.0.0.1"
        for token in ("/", "//", "/wrong/"):
            assert ask(server, token=token)[0] == say(server, 0, token=token, mark="reject")[0] in (403, 404)
        status, html = ask(server)
        assert (status, Page(html).data["id"], Page(html).scripts["views"]) == (200, ["1", "2", "3"], "null")
        (view,) = json.loads(ask(server, "views", {"rows": [0], "full": True})[1])["views"]
        channels = unpack(view)["channels"]
        assert (channels["bin"], channels["scale"]) == (1, 1)
    assert not (run / "marks.csv").exists()


def test_marks_go_into_the_file_beside_those_of_an_editor_and_another_server(run):
    row = cubeflow.open_run(run).catalog[2]
    original = f"mark,ra,dec,freq,by\nreject,{row['ra']},{row['dec']},{row['freq']},me\naccept,10,10,1e9,me\n"
    with cubeflow.serve_report(run) as first, cubeflow.serve_report(run) as second:
        (run / "marks.csv").write_text(original)
        say(first, 0, time=2, mark="accept")
        say(first, 0, time=1, mark="reject")  # which another tab sends late
        say(second, 0, comment="none")
        answer = json.loads(say(first, 1, comment="“007”,\n-1")[1])
        for row, said in ((3, {}), (-1, {}), (1, {"mark": "maybe"}), (1, {"redshift": 99}), (1, {"x": 1})):
            assert say(first, row, time=9, **said)[0] in (400, 404)
    assert answer["said"]["0"] == {"mark": "accept", "comment": "none"}
    marks = read_marks(run / "marks.csv")
    expected = [("accept", ""), ("accept", "none"), ("", '"007", -1'), ("reject", "")]
    assert list(marks.iterrows("mark", "comment")) == expected
    assert [copy.read_text() for copy in run.glob("marks.csv.before-*")] == [original]


@given(st.lists(st.text(st.sampled_from([*' ,;|\t\n"“#=-@\\<é1.']), max_size=8), min_size=1, max_size=3))
@example(["total"])
@example(["1,5", "007", "n/a"])
def test_any_comment_is_read_as_it_was_saved(saved_run, tmp_path_factory, comments):
    result = replace(open_tables(saved_run / "run"), folder=Location(tmp_path_factory.mktemp("marks")))
    (saved := SavedMarks(result)).change((row, "comment", text) for row, text in enumerate(comments))
    expected = {row: {"comment": one_line(text)} for row, text in enumerate(comments) if text.strip()}
    assert SavedMarks(result).said == saved.said == expected


def test_ctrl_c_ends_the_command_quietly(cli, run, monkeypatch):
    wait, main = ReportServer.wait, threading.get_ident()

    def interrupted(server):
        monkeypatch.setattr(ReportServer, "wait", wait)
        threading.Timer(0.05, signal.pthread_kill, [main, signal.SIGUSR1]).start()
        wait(server)

    monkeypatch.setattr(ReportServer, "wait", interrupted)
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        code, output, _ = cli("report run --serve")
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert (code, output[:22]) == (0, "open http://127.0.0.1:")


def test_the_command_refuses_what_it_cannot_serve(cli, run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for options, message in {
            f"--serve --port {taken.getsockname()[1]}": "cannot serve on port",
            "--serve --marks run/catalog.ecsv": "must be a .csv",
            "--serve -o a.html": "writes no page",
            "--port 1": "needs --serve",
            "--image run/run.json": "run.json",
        }.items():
            code, _, errors = cli(f"report run {options}")
            assert code and message in errors
