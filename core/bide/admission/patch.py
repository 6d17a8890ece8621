"""The JSON patch from an object as it came to the object as bide would have it.

The API server parses a patch several times over, and most of a workflow's is one retry strategy,
once for each template. So a value is sent once and then copied, which no library's diff does.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from bide.admission.routes import JsonPatch

# A shorter value takes less room than the path from which to copy it.
_WORTH_A_COPY = 256


def patch_between(before: Mapping[str, Any], after: Mapping[str, Any]) -> JsonPatch:
    """The operations that make `after` of `before`. None of them changes another's result."""
    operations = list(_differences(before, after, ""))
    sent: dict[bytes, str] = {}
    for operation in (each for each in operations if each["op"] == "add"):
        text, path = msgspec.json.encode(operation["value"]), operation["path"]
        if len(text) >= _WORTH_A_COPY and (source := sent.setdefault(text, path)) != path:
            del operation["value"]
            operation.update({"op": "copy", "from": source})
    return operations


def _differences(before: Any, after: Any, path: str) -> Iterator[dict[str, Any]]:
    if before == after:
        return
    if isinstance(before, dict) and isinstance(after, dict):
        for key in {**before, **after}:
            place = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
            if key not in after:
                yield {"op": "remove", "path": place}
            elif key not in before:
                yield {"op": "add", "path": place, "value": after[key]}
            else:
                yield from _differences(before[key], after[key], place)
    elif isinstance(before, list) and isinstance(after, list) and len(before) <= len(after):
        for index, item in enumerate(after):
            if index < len(before):
                yield from _differences(before[index], item, f"{path}/{index}")
            else:
                yield {"op": "add", "path": f"{path}/{index}", "value": item}
    else:
        yield {"op": "replace", "path": path, "value": after}
