"""A description of the public names, hooks and flags, and what a later version has lost of one."""

import argparse
import dataclasses
import enum
import inspect
from datetime import timedelta
from pathlib import PurePath

import msgspec

from bide.commands.main import main
from bide.plugins import load_plugins

_POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
_REQUIRED = "<required>"


def plain(value):
    """A value as JSON. Of an object that may gain fields, only the class is given."""
    if isinstance(value, enum.Enum):
        return value.value
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if isinstance(value, timedelta | PurePath):
        return str(value)
    return f"<{type(value).__name__}>"


def describe(thing):
    """A class, a function or a constant."""
    if inspect.isclass(thing):
        return _class(thing)
    if inspect.isroutine(thing):
        return {"async": inspect.iscoroutinefunction(thing), "parameters": _parameters(thing)}
    return {"value": plain(thing)} if isinstance(thing, str | int | float) else {}


def _parameters(function):
    return [
        [each.name, each.kind.name, _default(each)]
        for each in inspect.signature(function).parameters.values()
        if each.name not in ("self", "cls")
    ]


def _default(parameter):
    if parameter.kind.name.startswith("VAR_"):
        return None
    if parameter.default is parameter.empty:
        return _REQUIRED
    return plain(parameter.default)


def _class(cls):
    if issubclass(cls, enum.Enum):
        values = {name: {"value": each.value} for name, each in cls.__members__.items()}
        return {"members": _members(cls) | values}
    found = {"members": _members(cls)}
    if issubclass(cls, BaseException):
        found["bases"] = sorted(base.__name__ for base in cls.__mro__[1:])
    else:
        found["parameters"] = _parameters(cls)
    return found


def _members(cls):
    own = [base for base in cls.__mro__ if base.__module__.startswith("bide")]
    special = ("__enter__", "__exit__", "__aenter__", "__aexit__")
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))}
    members = {
        name: describe(member) if inspect.isfunction(member) else {}
        for name in sorted(names)
        if name[0] != "_" or name in special
        for member in [_unbound(inspect.getattr_static(cls, name, None))]
    }
    if dataclasses.is_dataclass(cls):
        members |= {each.name: {} for each in dataclasses.fields(cls) if each.name[0] != "_"}
    if issubclass(cls, msgspec.Struct):
        stored = zip(cls.__struct_fields__, cls.__struct_encode_fields__, strict=True)
        members |= {name: {"json": key} for name, key in stored}
    return members


def _unbound(member):
    return getattr(member, "__func__", member)


def hooks():
    """Each hook's arguments. A plugin takes them by name, so their order is no promise."""
    return {
        name: {"arguments": sorted(hook.spec.argnames), "first": hook.spec.opts["firstresult"]}
        for name, hook in vars(load_plugins().hook).items()
    }


class _Built(Exception):
    """Carries the parser out of `main`."""


def flags(command, monkeypatch):
    """Each spelling of each flag of a command, and its positional arguments by their place."""

    def stop(parser, *_):
        raise _Built(parser)

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", stop)
    try:
        main([command])
    except _Built as built:
        [commands] = built.args[0]._subparsers._group_actions
    actions = commands.choices[command]._actions
    places = [each for each in actions if not each.option_strings]
    spelt = {name: each for each in actions for name in each.option_strings}
    spelt |= {f"argument {place}": each for place, each in enumerate(places, 1)}
    return {
        name: {
            "action": type(each).__name__.strip("_"),
            "nargs": each.nargs,
            "const": plain(each.const),
            "default": plain(each.default),
            "choices": each.choices and sorted(each.choices),
            "required": each.required,
        }
        for name, each in spelt.items()
    }


def losses(old, new, where=""):
    """What a program that was written for the description `old` would miss in `new`."""
    for key, was in old.items():
        place = f"{where} {key}".strip()
        if key not in new:
            yield f"{place} is gone"
        elif isinstance(was, dict):
            yield from losses(was, new[key], place)
        elif key == "parameters":
            yield from (f"{where} {loss}".strip() for loss in _lost_calls(was, new[key]))
        elif key in ("bases", "choices", "arguments") and was is not None:
            yield from (f"{place} lost {each}" for each in was if each not in (new[key] or was))
        elif was != new[key] and (key, was) != ("required", True):
            yield f"{place} was {was!r}, and is {new[key]!r}"


def _lost_calls(old, new):
    now = {name: (kind, default) for name, kind, default in new}
    places = [each for each in new if each[1] in _POSITIONAL]
    kept = set()
    for place, (name, kind, default) in enumerate(old):
        if kind.startswith("VAR_"):
            if kind not in (each[1] for each in new):
                yield f"no longer takes any {name}"
            continue
        if kind == "POSITIONAL_ONLY" and place < len(places):
            name = places[place][0]
        kept.add(name)
        if name not in now:
            yield f"argument {name} is gone"
            continue
        if kind in _POSITIONAL and [each[0] for each in places[place : place + 1]] != [name]:
            yield f"argument {name} has moved"
        if kind != "POSITIONAL_ONLY" and now[name][0] == "POSITIONAL_ONLY":
            yield f"argument {name} can no longer be named"
        if default not in (_REQUIRED, now[name][1]):
            yield f"argument {name} had the default {default!r}, and has {now[name][1]!r}"
    for name, (_, default) in now.items():
        if name not in kept and default == _REQUIRED:
            yield f"argument {name} is new, and required"
