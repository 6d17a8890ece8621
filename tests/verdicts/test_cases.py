"""Every recorded and reported case gets its verdict."""

import pytest

from tests.builders import CASES, action_after, diagnosis_of

HOUR = 3600


def _marked(case):
    marks = [pytest.mark.xfail(reason=case["disputed"], strict=True)] if "disputed" in case else []
    return pytest.param(case, id=case["id"], marks=marks)


@pytest.mark.parametrize("case", [_marked(case) for case in CASES])
def test_case(case):
    found = diagnosis_of(case["input"])

    if case["expect"] == "wait":
        assert action_after(found, 60) in ("wait", "none")
        assert action_after(found, 600) != "fail"
    elif case["expect"] == "ambiguous":
        assert action_after(found, 0) != "fail"
        assert action_after(found, 48 * HOUR) != "wait"
    else:
        assert action_after(found, 60) == case["expect"]
    assert found.evidence
    assert found.hint or found.cause.name == "running"
    if case["id"].startswith("source-"):  # the other files name their causes loosely
        assert found.cause.name == case["cause"]
