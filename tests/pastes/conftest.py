import json

import pytest

from bide.commands.main import main


@pytest.fixture
def explain(tmp_path, capsys):
    """The reports on a text whose trouble has lasted a minute. It must all be readable."""

    def run(content):
        file = tmp_path / "paste"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        code = main(["explain", str(file), "--output=json", "--after=60s"])
        out, err = capsys.readouterr()
        assert (code, err) == (0, "")
        assert "(unnamed)" not in out and "2147483648" not in out
        return [json.loads(line) for line in out.splitlines()]

    return run


@pytest.fixture
def causes(explain):
    """The cause of each step or pod in a text, which may have no two verdicts on one."""

    def run(content):
        reports = explain(content)
        found = {report["step"] or report["pod"]: report["cause"] for report in reports}
        assert len(found) == len(reports)
        return found

    return run
