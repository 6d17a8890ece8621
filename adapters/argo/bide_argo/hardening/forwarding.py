"""The inputs and arguments that carry what a loop reads into the template that it moves to."""

import copy
import re
from collections.abc import Callable
from functools import cache

from bide_argo.workflows.manifest import Data, LeftAlone, named, section, unique
from bide_argo.workflows.references import (
    ValueReference,
    as_expression,
    edit_strings,
    in_tag,
    references,
    replace_in_expression,
    replace_tags,
    sole_tag,
)

# Argo fills these in from the template that holds the call, so they would change with it.
_OF_THE_HOLDER = re.compile(r"(retries|lastRetry|(node|steps|tasks)\.name)(\.|$)")
_ALLOWS_ABSENCE = re.compile(r"\?\?|\?\.|\bnil\b")


class Forwarding:
    """The inputs of a wrapper, and the arguments that fill them."""

    def __init__(self, parent: Data, call: Data, earlier: Callable[[], set[str]]) -> None:
        self._name = call["name"]
        self._earlier = cache(earlier)
        self._inputs = set(named(parent, "inputs", "parameters"))
        self._taken = self._inputs | set(named(call, "inline", "inputs", "parameters"))
        self._parameters: dict[str, str] = {}
        self._artifacts: list[Data] = []

    def inputs(self) -> Data:
        # Whether an artifact may be missing is for the template that uses it to say.
        return _filled(
            parameters=[{"name": name} for name in self._parameters],
            artifacts=[{"name": each["name"], "optional": True} for each in self._artifacts],
        )

    def arguments(self) -> Data:
        parameters = [{"name": name, "value": tag} for name, tag in self._parameters.items()]
        return _filled(parameters=parameters, artifacts=self._artifacts)

    def move(self, call: Data) -> None:
        """Make the call read from the wrapper's inputs."""
        inline = {k: v for k, v in section(call, "inline").items() if k != "retryStrategy"}
        for reference in references(call | {"inline": inline}):
            if _OF_THE_HOLDER.match(".".join(reference.path)):
                raise LeftAlone(f"it reads {reference.text}, which a wrapper would change")
        for artifact in named(call, "arguments", "artifacts").values():
            self._move_artifact(artifact)
        self._check_hooks(call.get("hooks"))
        for key, value in call.items():
            call[key] = edit_strings(value, self._keep if key == "hooks" else self._edit, key)

    def _move_artifact(self, artifact: Data) -> None:
        if not artifact.get("from") and not artifact.get("fromExpression"):
            return
        tag = sole_tag(artifact.get("from"))
        if not tag or tag.startswith("="):
            raise LeftAlone(f"artifact {artifact.get('name')} is chosen by an expression")
        self._check_order(in_tag(tag))
        name = str(artifact.get("name"))
        outer = {"name": name, "from": artifact["from"]}
        self._artifacts.append(outer | ({"optional": True} if artifact.get("optional") else {}))
        if tag != f"inputs.artifacts.{name}":
            artifact["from"] = f"{{{{inputs.artifacts.{name}}}}}"

    def _check_hooks(self, hooks: object) -> None:
        """A hook is evaluated late, so its values cannot be passed in at the start."""
        for each in filter(self._is_outer, references(hooks)):
            is_own = each.path[0] in ("steps", "tasks") and each.path[1:2] == (self._name,)
            if not is_own and not self._is_input(each):
                raise LeftAlone(f"its hook reads {each.text}")

    def _keep(self, text: str, key: str) -> str:
        for each in filter(self._is_input, references(text)):
            self._parameters[each.path[2]] = f"{{{{{each.text}}}}}"
        return text

    def _edit(self, text: str, key: str) -> str:
        return text if key == "from" else replace_tags(text, self._edit_tag)

    def _edit_tag(self, found: re.Match[str]) -> str:
        tag = found[1].strip()
        every = in_tag(tag)
        if not (outer := list(filter(self._is_outer, every))):
            return found[0]
        if "{{" in tag:
            raise LeftAlone(f"it builds the name of a value inside {found[0]}")
        self._check_order(outer)
        if not any(each.path[0] == "item" for each in every):
            if self._is_input(outer[0]):
                return self._keep(found[0], "")
            return f"{{{{inputs.parameters.{self._pass(outer[0], found[0])}}}}}"
        # The item exists only inside, so the expression's other values go in one by one.
        may_lack = _ALLOWS_ABSENCE.search(tag) and any(each.path[0] != "inputs" for each in outer)
        if may_lack or not all(map(_names_one_value, outer)):
            raise LeftAlone(f"{found[0]} joins the item to values that cannot be passed in")
        return "{{" + replace_in_expression(found[1], self._edit_operand) + "}}"

    def _edit_operand(self, reference: ValueReference) -> str | None:
        if not self._is_outer(reference):
            return None
        if reference.path[0] == "inputs":
            self._keep(f"{{{{{'.'.join(reference.path)}}}}}", "")
            return None
        return f"inputs.parameters['{self._pass(reference, f'{{{{={reference.text}}}}}')}']"

    def _pass(self, reference: ValueReference, tag: str) -> str:
        """The name of the input that carries `tag`."""
        for name, value in self._parameters.items():
            if value == tag and name not in self._inputs:
                return name
        words = [part for part in reference.path[1:] if part not in ("outputs", "parameters")]
        name = unique(re.sub(r"[^\w-]", "-", "-".join(words)) or "value", self._taken)
        self._taken.add(name)
        self._parameters[name] = tag
        return name

    def _is_input(self, reference: ValueReference) -> bool:
        path = reference.path
        simple = not reference.in_expression and len(path) == 3
        return simple and path[:2] == ("inputs", "parameters") and path[2] in self._inputs

    def _is_outer(self, reference: ValueReference) -> bool:
        path = reference.path
        if path[:2] == ("inputs", "parameters") and path[2:] and path[2] in self._taken:
            return path[2] in self._inputs  # or else it is an inline template's own
        return path[0] in ("inputs", "steps", "tasks") or path[:2] == ("workflow", "outputs")

    def _check_order(self, outer: list[ValueReference]) -> None:
        for each in outer:
            if each.path[0] in ("steps", "tasks") and not self._earlier().issuperset(
                each.path[1:2]
            ):
                raise LeftAlone(f"it reads {each.text}, and does not wait for that step")


def move_back(call: Data, inputs: Data, arguments: Data) -> Data:
    """A copy of a wrapper's call that reads what the wrapper is given: the reverse of `move`."""
    tags = {name: each.get("value") for name, each in named(arguments, "parameters").items()}
    artifacts = named(arguments, "artifacts")
    declared = (named(inputs, "parameters").keys(), named(inputs, "artifacts").keys())
    if declared != (tags.keys(), artifacts.keys()) or not all(
        isinstance(tag, str) and tag.startswith("{{") and tag.endswith("}}")
        for tag in tags.values()
    ):
        raise LeftAlone("its inputs have been edited")
    passed: dict[tuple[str, ...], str] = {
        ("inputs", "parameters", name): str(tag)
        for name, tag in tags.items()
        if sole_tag(tag) != f"inputs.parameters.{name}"
    }

    def operand(reference: ValueReference) -> str | None:
        tag = passed.get(reference.path)
        return tag and as_expression(tag[2:-2].strip())

    def whole(found: re.Match[str]) -> str:
        if found[1].strip().startswith("="):
            return "{{" + replace_in_expression(found[1], operand) + "}}"
        return passed.get(tuple(found[1].strip().split(".")), found[0])

    call = copy.deepcopy(call)
    edit_strings(call, lambda text, key: text if key == "from" else replace_tags(text, whole))
    for artifact in named(call, "arguments", "artifacts").values():
        name = sole_tag(artifact.get("from")).removeprefix("inputs.artifacts.")
        if name in artifacts:
            if not artifacts[name].get("from"):
                raise LeftAlone("its inputs have been edited")
            artifact["from"] = artifacts[name]["from"]
    return call


def _names_one_value(reference: ValueReference) -> bool:
    match reference.path:
        case ("inputs", "parameters", _) | ("workflow", "outputs", "parameters", _):
            return True
        case ("steps" | "tasks", _, "outputs", "parameters", _):
            return True
        case ("steps" | "tasks", _, "outputs", "result"):
            return True
        case ("steps" | "tasks", _, attribute):
            return attribute != "outputs"
    return False


def _filled(**lists: list[Data]) -> Data:
    return {key: value for key, value in lists.items() if value}
