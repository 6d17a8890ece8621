"""The sample pastes, in each of the ways that people hand them over."""

import json
import textwrap
import time
from pathlib import Path

import pytest

from bide.commands.main import main

FOLDER = Path(__file__).with_name("samples")
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
SAMPLES = {name: (FOLDER / name).read_text() for name in EXPECTED}
FORMS = {
    "under a prompt": lambda text: f"me@laptop:~/work$ ./show.sh\n{text}me@laptop:~/work$ ",
    "in a fence, amid prose": lambda text: f"Hi all,\n\n```console\n{text}```\nAny idea?\n",
    "indented": lambda text: "It says:\n\n" + textwrap.indent(text, "    "),
    "indented by a tab": lambda text: textwrap.indent(text, "\t"),
    "quoted": lambda text: "You wrote:\n" + textwrap.indent(text, "> ", lambda line: True),
    "quoted twice": lambda text: textwrap.indent(text, "> > ", lambda line: True),
    "from Notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "from PowerShell": lambda text: text.replace("\n", " \r\n").encode("utf-16"),
    "in colour": lambda text: "".join(f"\x1b[1;31m{x}\x1b[0m\x1b[K\n" for x in text.splitlines()),
    "from a web page": lambda text: text.replace(" ", "\N{NO-BREAK SPACE}"),
}


def verdicts(reports):
    return [(r["pod"], r["step"], r["action"], r["cause"], r["evidence"]) for r in reports]


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_gets_its_action_once(explain, name):
    reports = explain(SAMPLES[name])

    assert [r["action"] for r in reports if r["action"] != "none"] == [EXPECTED[name]]
    assert len(reports) == (3 if name.startswith("argo-get") else 1)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_verdicts(explain, form):
    for text in SAMPLES.values():
        assert verdicts(explain(FORMS[form](text))) == verdicts(explain(text))


@pytest.mark.parametrize("between", ["", "\n", "\nAnd then:\n\n"])
@pytest.mark.parametrize("order", [1, -1])
def test_all_samples_in_one_text_get_the_verdicts_that_they_get_apart(explain, between, order):
    # Two of them call their pod task-1.
    texts = [text.replace("task-1", f"task-{n}") for n, text in enumerate(SAMPLES.values())]
    apart = [each for text in texts for each in verdicts(explain(text))]

    assert sorted(verdicts(explain(between.join(texts[::order]))), key=str) == sorted(
        apart, key=str
    )


def test_a_table_takes_its_events_from_another_file(tmp_path, capsys):
    (tmp_path / "pods").write_text("run-1-vglpm 0/1 Pending 0 5m\n")
    main(["explain", str(tmp_path / "pods"), str(FOLDER / "get-events-table.txt")])

    assert [line for line in capsys.readouterr().out.splitlines() if line[0] != " "] == [
        "WAIT  run-1-vglpm  scaling-up"
    ]


def test_an_object_that_is_cut_off_is_reported_and_the_rest_is_judged(tmp_path, capsys):
    cut = "kind: Pod\nstatus:\n  conditions: [\n"
    (tmp_path / "paste").write_text(f"{SAMPLES['get-pods-table.txt']}\n{cut}")

    assert main(["explain", str(tmp_path / "paste")]) == 2
    out, err = capsys.readouterr()
    assert out.startswith("FAIL  taskrun-oom-pod")
    assert "the YAML is cut off or not valid at line 8" in err


HOSTILE = [
    *("Name: a\n", "Name: a\nNamespace: b\n", "Containers:\n", "State: Terminated\nMessage: a\n"),
    *(
        "a:\n",
        "kind: a\n",
        "{\n",
        '{"a":\n```\n',
        "Events:\n",
        "Events:\n\n\n\n",
        "5m Normal A a\n",
    ),
    *("Warning A 1m a  b\nc\n", "STEP PODNAME DURATION\n", " \u2714 a(0)  a-1  1m\n", "\u2714 a\n"),
    *(
        "[a] terminated with exit code (1). Message:\n",
        "msg=a workflow=b\nmsg\n",
        "a 0/1 Error 0\n",
    ),
    *("a ", " ", "(", "1m ", '"', "> ", "a=", "\u2714 a(", "msg=node workflow=a ", "Warning A 1m "),
]


@pytest.mark.soak
@pytest.mark.timeout(60)
@pytest.mark.parametrize("piece", HOSTILE)
def test_time_grows_no_faster_than_the_text(piece, tmp_path, capsys):
    def cost(times):
        (tmp_path / "paste").write_text("Hi\n" + piece * times + "x")
        began = time.process_time()
        assert main(["explain", str(tmp_path / "paste")]) in (0, 2)
        return time.process_time() - began

    assert cost(16_000) < 16 * cost(2000) + 0.3
