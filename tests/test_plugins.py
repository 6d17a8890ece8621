"""How the plugins' hooks are asked."""

import pytest

from bide import hookimpl
from bide.plugins import load_plugins, task_of
from bide.verdicts.objects import Metadata, Pod

STEP = Pod(Metadata(name="p", labels={"workflows.argoproj.io/workflow": "w"}))


class Wrapping:
    def __init__(self, change):
        self.change = change

    @hookimpl(wrapper=True)
    def bide_recognise(self):
        return self.change((yield))


class Later:
    @hookimpl(tryfirst=True)
    def bide_recognise(self):
        return None


@pytest.mark.parametrize("others", [[], [Later()]])
def test_a_wrapper_gets_the_adapters_answer_whenever_it_was_registered(others):
    seen = []
    assert task_of(load_plugins(Wrapping(seen.append), *others), STEP) is None
    assert [task.engine for task in seen] == ["argo"]


def test_a_wrapper_that_raises_is_reported_once():
    failures = []
    plugins = load_plugins(Wrapping(lambda task: 1 / 0), Wrapping(lambda task: task))
    assert task_of(plugins, STEP, failures.append) is None
    assert [each.topic for each in failures] == ["bide_recognise"]
