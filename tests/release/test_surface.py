"""A program that was written for the first release still finds its names, hooks and flags."""

import importlib
import json
from pathlib import Path

import pytest

from tests.release import surface

FROZEN = json.loads((Path(__file__).parent / "frozen/surface.json").read_text())


@pytest.mark.parametrize("module", FROZEN["modules"])
def test_a_module_keeps_its_names_and_their_signatures(module):
    if module.startswith("bide_flyte"):
        pytest.importorskip("flytekit")
    frozen, loaded = FROZEN["modules"][module], importlib.import_module(module)
    today = {
        name: surface.describe(getattr(loaded, name)) for name in frozen if hasattr(loaded, name)
    }

    assert list(surface.losses(frozen, today)) == []
    assert set(frozen) <= set(getattr(loaded, "__all__", frozen))


def test_the_hooks_keep_their_arguments():
    assert list(surface.losses(FROZEN["hooks"], surface.hooks())) == []


@pytest.mark.parametrize("command", FROZEN["commands"])
def test_a_command_keeps_its_flags_and_requires_no_more(command, monkeypatch):
    frozen, today = FROZEN["commands"][command], surface.flags(command, monkeypatch)

    assert list(surface.losses(frozen, today)) == []
    assert [name for name, flag in today.items() if flag["required"] and name not in frozen] == []


@pytest.mark.parametrize(
    ("later", "lost"),
    [
        (lambda a, b=1, *, c=2: 0, []),
        (lambda a=0, b=1, c=2, d=3, *, e=4: 0, []),
        (lambda a, *, c=2: 0, ["argument b is gone"]),
        (lambda a, d=0, b=1, *, c=2: 0, ["argument b has moved"]),
        (lambda a, *, b=1, c=2: 0, ["argument b has moved"]),
        (lambda a, /, b=1, *, c=2: 0, ["argument a can no longer be named"]),
        (lambda a, b=1, *, c=3: 0, ["argument c had the default 2, and has 3"]),
        (lambda a, b, *, c=2: 0, ["argument b had the default 1, and has '<required>'"]),
        (lambda a, b=1, *, c=2, d: 0, ["argument d is new, and required"]),
    ],
)
def test_growth_passes_and_a_break_is_named(later, lost):
    first = surface.describe(lambda a, b=1, *, c=2: 0)

    assert list(surface.losses(first, surface.describe(later))) == lost
