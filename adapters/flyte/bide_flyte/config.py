"""The one reader of Flyte's configuration, from its YAML files or ConfigMaps that hold them.

It follows Flyte 1.16.8. The case of a setting's name does not matter. Files are merged in order:
mappings key by key, while any other value replaces the one before. A value is converted to the
kind that its setting has, so a list of mappings serves as a mapping.

Unlike Flyte, it keeps the case of the keys inside a value, such as a label's name, since
`bide manifests` writes them out as a mapping whichever way they were given.
"""

import json
import re
from collections.abc import Iterator, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from bide.adapter import BideError, DurationError, QuantityError, parse_duration, parse_quantity
from bide.adapter.commands import InputError, check_data, load_yaml, read_input

_SECTIONS = {
    "admin",
    "flyteadmin",
    "plugins",
    "propeller",
    "storage",
    "task_resources",
    "tasks",
    "webhook",
}
_KINDS = {
    dict: "a mapping",
    list: "a list",
    str: "a string",
    int: "a whole number",
    bool: "true or false",
}
_FLAGS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False, "": False}


class SettingError(BideError):
    """A setting that Flyte could not read either."""


class FlyteConfig:
    """Flyte's settings, by paths such as `plugins.k8s.default-labels`."""

    def __init__(self, files: Sequence[Path]) -> None:
        self.given = bool(files)
        self._contents: dict[Path, bytes] = {}
        self._configs = [(file, config) for file in files for config in self._read(file)]

    def has(self, path: str) -> bool:
        return self._value(path) is not None

    def get(self, path: str, kind: type = str) -> Any:
        """The setting, or else the empty value of its kind."""
        if (value := self._value(path)) is None:
            return kind()
        if (converted := _converted(value, kind)) is None:
            raise self._error(path, f" must be {_KINDS[kind]}")
        return converted

    def strings(self, path: str) -> dict[str, str]:
        """A mapping of names to text, such as labels."""
        found = {str(key): _converted(value, str) for key, value in self.get(path, dict).items()}
        if None in found.values():
            raise self._error(path, " must have a string for each name")
        return found

    def quantity(self, path: str) -> str:
        """Empty for one that is not set, or is 0."""
        try:
            return value if (value := self.get(path)) and parse_quantity(value) else ""
        except QuantityError as error:
            raise self._error(path, f": {error}") from None

    def seconds(self, path: str, default: float) -> float:
        try:
            return parse_duration(text).total_seconds() if (text := self.get(path)) else default
        except DurationError as error:
            raise self._error(path, f": {error}") from None

    def line_of(self, path: str) -> tuple[Path, int]:
        """The setting's file and line, or those of the nearest section that could hold it."""
        names = path.split(".")
        while not (found := [file for file, value in self._find(names) if value is not None]):
            names.pop()
        content = self._contents[file := found[-1]]
        text, position = content.decode(json.detect_encoding(content), errors="replace"), 0
        for name in names:
            key = re.compile(rf"""^[^#\n]*?(?<![\w-]){re.escape(name)}["']?\s*:""", re.I | re.M)
            if match := key.search(text, text.rfind("\n", 0, position) + 1):
                position = match.end()
        return file, text.count("\n", 0, position) + 1

    def _read(self, file: Path) -> list[dict[str, Any]]:
        try:
            content = self._contents[file] = read_input(file)
            configs = list(filter(_is_config, _unpacked(load_yaml(content))))
            check_data(configs)  # each key of a ConfigMap has so far been measured alone
        except InputError as error:
            raise SettingError(f"{file}: {error}") from None
        if not configs:
            raise SettingError(
                f"{file}: this is not Flyte's configuration: it has none of its sections"
            )
        return configs

    def _find(self, names: list[str]) -> list[tuple[Path, Any]]:
        found: list[tuple[Path, Any]] = list(self._configs)
        for name in names:
            found = [
                (file, value)
                for file, section in found
                if isinstance(section, dict)
                for key, value in section.items()
                if str(key).lower() == name.lower()
            ]
        return found

    def _value(self, path: str) -> Any:
        return reduce(_merged, (value for _, value in self._find(path.split("."))), None)

    def _error(self, path: str, complaint: str) -> SettingError:
        file, line = self.line_of(path)
        return SettingError(f"{file}:{line}: {path}{complaint}")


def _is_config(value: object) -> bool:
    return isinstance(value, dict) and any(str(key).lower() in _SECTIONS for key in value)


def _unpacked(value: object) -> Iterator[Any]:
    """Each document, with lists and ConfigMaps opened. A chart gives each section a key of one."""
    if isinstance(value, list):
        for item in value:
            yield from _unpacked(item)
    elif not isinstance(value, dict) or _is_config(value):
        yield value
    elif value.get("kind") == "ConfigMap" and isinstance(data := value.get("data"), dict):
        for name in sorted(name for name in data if str(name).endswith((".yaml", ".yml"))):
            yield from load_yaml(str(data[name]))
    else:
        yield from _unpacked(value.get("items"))


def _merged(earlier: object, later: object) -> object:
    if isinstance(earlier, dict) and isinstance(later, dict):
        return earlier | {key: _merged(earlier.get(key), value) for key, value in later.items()}
    return earlier if isinstance(earlier, dict) and later is None else later


def _converted(value: object, kind: type) -> Any:
    """The value as one of that kind, or None if it cannot be."""
    if isinstance(value, list) and kind is dict and all(isinstance(each, dict) for each in value):
        return {key: each for part in value for key, each in part.items()}
    if isinstance(value, dict | list) or kind is dict:
        return value if isinstance(value, kind) else None
    text = str(int(value)) if isinstance(value, bool) else "" if value is None else str(value)
    if kind is int:
        return int(text) if re.fullmatch("[0-9]{1,19}", text) else None
    if kind is list:
        return text.split(",") if text else []
    return _FLAGS.get(text.lower()) if kind is bool else text
