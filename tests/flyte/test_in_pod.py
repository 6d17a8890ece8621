"""A task's registered command, run as its pod would run it, with a folder for storage."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from flyteidl.core.errors_pb2 import ErrorDocument
from flyteidl.core.literals_pb2 import LiteralMap
from google.protobuf.json_format import MessageToDict
from hypothesis import given, settings
from hypothesis import strategies as st

from bide_flyte.contract import ErrorKind, Report
from tests.flyte.serializing import template
from tests.flyte.workflows import in_a_pod

ROOT = Path(__file__).parents[2]


def run(folder, task, kind, *, routed=True, module=in_a_pod.__name__):
    inputs = LiteralMap()
    inputs.literals["kind"].scalar.primitive.string_value = kind
    if kind != "no-inputs":
        (folder / "inputs.pb").write_bytes(inputs.SerializeToString())
    words = {
        "{{.input}}": folder / "inputs.pb",
        "{{.outputPrefix}}": folder / "out",
        "{{.rawOutputDataPrefix}}": folder / "raw",
        "{{.checkpointOutputPrefix}}": folder / "checkpoint",
        "pyflyte-execute": Path(sys.executable).with_name("pyflyte-execute"),
        in_a_pod.__name__: module,
    }
    [main] = MessageToDict(template(task).k8s_pod.pod_spec)["containers"]
    report = folder / "report"
    report.write_text("")
    ours = {"BIDE_REPORT_PATH": report, "BIDE_REPORT_BYTES": "4096", "FLYTE_FAIL_ON_ERROR": "true"}
    env = {"PATH": os.environ["PATH"], "HOME": folder, "TMPDIR": folder, **(ours if routed else {})}
    argv = [words.get(word, word) for word in main["args"]]
    done = subprocess.run(argv, env=env, cwd=ROOT, capture_output=True, check=False)
    return done.returncode, Report.decode(report.read_text())


@pytest.mark.parametrize(
    ("task", "kind", "expected", "words"),
    [
        (in_a_pod.void, "long", ErrorKind.FINAL, "é the end"),
        (in_a_pod.awaited, "recoverable", ErrorKind.RECOVERABLE, "try once more"),
        (in_a_pod.void, "no-inputs", ErrorKind.SYSTEM, "inputs.pb"),
        (in_a_pod.valued, "no-inputs", ErrorKind.RECOVERABLE, "inputs.pb"),
        (in_a_pod.isolating, "fine", ErrorKind.FINAL, "cannot be used inside @dynamic"),
    ],
    ids=["long", "async", "system", "system-with-outputs", "isolate-in-dynamic"],
)
@pytest.mark.soak
def test_an_error_is_reported_with_its_kind(tmp_path, task, kind, expected, words):
    code, report = run(tmp_path, task, kind)

    assert (code, report.kind) == (1, expected)
    assert "Traceback" in report.text
    assert words in report.text
    assert (tmp_path / "out/error.pb").exists()


@pytest.mark.parametrize("kind", ["long", "recoverable"])
@pytest.mark.soak
def test_the_stored_error_ends_with_what_the_task_printed(tmp_path, kind):
    _, report = run(tmp_path, in_a_pod.valued, kind)
    stored = ErrorDocument.FromString((tmp_path / "out/error.pb").read_bytes()).error

    assert stored.code.startswith("USER:")
    for text in (stored.message, report.text):
        assert text.endswith("The container's last words:\nstart number 1\n")


def test_a_module_that_cannot_be_imported_is_reported(tmp_path):
    code, report = run(tmp_path, in_a_pod.void, "fine", module="nowhere")

    assert (code, report.kind) == (1, ErrorKind.FINAL)
    assert "No module named 'nowhere'" in report.text


@pytest.mark.soak
def test_a_later_pod_resumes_from_the_checkpoint_and_clears_the_earlier_error(tmp_path):
    assert run(tmp_path, in_a_pod.valued, "recoverable")[0] == 1
    assert run(tmp_path, in_a_pod.valued, "fine") == (0, None)

    outputs = LiteralMap.FromString((tmp_path / "out/outputs.pb").read_bytes())
    assert outputs.literals["o0"].scalar.primitive.integer == 2
    assert not (tmp_path / "out/error.pb").exists()


def test_without_the_connector_the_body_never_runs(tmp_path):
    run(tmp_path, in_a_pod.valued, "fine", routed=False)

    assert b"does not route the task type" in (tmp_path / "out/error.pb").read_bytes()
    assert not (tmp_path / "checkpoint").exists()


@settings(derandomize=True, deadline=None)
@given(
    st.sampled_from(ErrorKind), st.text(max_size=400), st.integers(1, 40), st.integers(300, 4096)
)
def test_a_report_fits_and_keeps_both_ends(kind, piece, times, room):
    text = f"start {piece * times} end"
    encoded = Report(kind, text).encode(room)
    read = Report.decode(encoded.decode())

    assert len(encoded) <= room
    assert read.kind is kind
    assert read.text.startswith("start ")
    assert read.text.endswith(" end")
    assert read.text == text or len(text.encode()) > room - 30


@pytest.mark.parametrize("message", ["", "Traceback", "flytekit-error/1 new\n", "flytekit-error/2"])
def test_other_messages_are_no_reports(message):
    assert Report.decode(message) is None
