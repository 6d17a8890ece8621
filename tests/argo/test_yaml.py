"""The text of a hardened file: only what bide added may differ."""

import difflib
import json
import re

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from bide import Policy
from bide_argo.hardening.splicer import YamlSource, splice
from tests.argo.helpers import harden_text, hardened
from tests.argo.loop_cases import CASES

HEAD = "apiVersion: argoproj.io/v1alpha1\nkind: Workflow\nmetadata: {name: é😀}\n"
SPEC = HEAD + "spec:\n  entrypoint: a\n"
BOX = "container: {image: busybox}"
LIST = SPEC + "  templates:\n"
ONE = f"{LIST}  - name: a\n    {BOX}\n"
LAYOUTS = {
    "comments and quotes": (
        f'# top\n{SPEC}  templates:  # all\n\n  # first\n  - name: "a"  # one\n'
        f"    {BOX}\n      # deep\n# end\n"
    ),
    "four spaces": f"{HEAD}spec:\n    templates:\n        -   name: a\n            {BOX}\n",
    "name last": f"{LIST}  -\n    {BOX}\n    name: a",
    "block scalars": (
        f"{LIST}  - script:\n      source: |+\n        # text\n\n    name: a\n"
        "  - name: b\n    script:\n      source: >2\n          x \n\n"
    ),
    "foreign documents": (
        f"%YAML 1.1\n---\nkind: Secret\nn: 010\n...\n---\n# none\n---\n{ONE}--- \n[1,  2]\n"
    ),
    "a list": "kind: List\nitems:\n- " + ONE.rstrip().replace("\n", "\n  "),
    "a cron workflow": (
        HEAD.replace(": Workflow", ": CronWorkflow")
        + f"spec:\n  workflowSpec:\n    templates:\n    - name: a\n      {BOX}\n"
    ),
    "odd scalars": f"{ONE}  x: [y, 1:30, 0o7, 2001-01-01, =, !!str 1]\n",
    "a merged template": f"{LIST}  - &a\n    name: a\n    {BOX}\n  - <<: *a\n    name: b\n",
}


def data(text):
    return YamlSource(text).documents()


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_lines_are_only_added(name, newline):
    text = LAYOUTS[name].replace("\n", newline)
    result = harden_text(text)
    changes = {line[0] for line in difflib.ndiff(text.splitlines(), result.splitlines())}
    assert changes == {" ", "+"}
    assert result.count("retryStrategy") >= 1
    assert result.count("\n") == result.count(newline)
    assert harden_text(result) == result
    other = Policy(resubmits=3)
    assert harden_text(harden_text(text, Policy(resubmits=1)), other) == harden_text(text, other)


def test_a_changed_value_keeps_its_quotes_and_its_comment():
    strategy = '    retryStrategy:\n      limit: "2"  # flaky\n'
    strategy += "      expression: >-\n        a &&\n        b\n"
    result = harden_text(f"{SPEC}  templates:\n  - name: a\n{strategy}    {BOX}\n")
    assert '      limit: "12"  # flaky\n' in result
    assert "&& (a && b)'\n" in result


def test_an_empty_strategy_that_fills_keeps_the_comments_around_it():
    result = harden_text(f"{ONE}    retryStrategy: {{}}  # for ever\n      # limit: 3\n")
    assert "    retryStrategy: # for ever\n      retryPolicy: Always\n" in result
    assert result.endswith("      # limit: 3\n")


def test_a_loop_takes_its_comments_and_block_scalars_along():
    text = f"""{SPEC}  parallelism: 2
  templates:
  - name: a
    steps:
    # the loop
    - - withItems: [1, 2,  3]  # three
        name: loop  # stays
        template: b
        # about x
        arguments:
          parameters:
          - name: x
            value: |
              # text

              {{{{item}}}}
      - {{name: side, template: b}}
  - name: b
    suspend: {{}}
"""
    result = harden_text(text)
    assert (
        "    # the loop\n    - - name: loop  # stays\n        template: a-loop-fan-out\n" in result
    )
    moved = result[result.index("- name: a-loop-fan-out") :]
    assert "        withItems: [1, 2,  3]  # three\n" in moved
    assert text[text.index("        # about x") : text.index("      - {name")] in moved


def test_a_shared_strategy_stays_shared_until_it_must_differ():
    text = f"""{SPEC}  onExit: c
  templates:
  - name: a
    retryStrategy: &twice
      limit: 2
    {BOX}
  - name: b
    outputs: {{parameters: []}}
    retryStrategy: *twice
    {BOX}
  - name: c
    retryStrategy: *twice  # a handler
    {BOX}
"""
    result = harden_text(text)
    a, b, c = (each["retryStrategy"] for each in yaml.safe_load(result)["spec"]["templates"])
    assert (a["limit"], b, c) == (12, a, {"limit": 2})
    assert result.count("*twice") == 1
    assert "# a handler" in result


def test_a_merge_does_not_hand_retries_to_a_handler():
    text = LAYOUTS["a merged template"].replace("  templates", "  onExit: b\n  templates")
    a, b = yaml.safe_load(harden_text(text))["spec"]["templates"]
    assert "retryStrategy" in a
    assert b == {"name": "b", "container": {"image": "busybox"}}


@pytest.mark.parametrize("indent", [None, 2, "\t"])
@pytest.mark.parametrize("name", list(CASES)[:3])
def test_json_stays_json(name, indent):
    manifest = CASES[name][1]
    result = harden_text(json.dumps(manifest, indent=indent))
    assert json.loads(result) == hardened(manifest)[0]
    assert ("\n" in result) is bool(indent)


@pytest.mark.parametrize("flow", [False, None, True])
@pytest.mark.parametrize("name", CASES)
def test_text_and_data_get_the_same_rewrite(name, flow):
    """PyYAML writes shared objects as anchors, so this covers those in every position too."""
    manifest = CASES[name][1]
    text = yaml.safe_dump(manifest, default_flow_style=flow, width=50)
    text = re.sub(r"(?<=name: )([yn])\b", r"'\1'", text).replace(" n:", " 'n':")
    assert data(harden_text(text)) == [hardened(data(text)[0])[0]]


words = st.sampled_from(["a", "b", "name", "y", "", "x: #", "it's", "two\nlines\n", "😀\x85"])
values = st.recursive(
    words | st.integers(0, 3) | st.none(),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abcd"), inner, max_size=3)
    ),
    max_leaves=8,
)


class Dumper(yaml.SafeDumper):
    def represent_str(self, text):
        style = "|" if "\n" in text else "'" if text == "y" else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


Dumper.add_representer(str, Dumper.represent_str)


def collections_in(value):
    if isinstance(value, dict | list):
        yield value
        for each in value.values() if isinstance(value, dict) else value:
            yield from collections_in(each)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(values, values, st.sampled_from([False, None, True]), st.booleans(), st.data())
@pytest.mark.soak
def test_any_edit_is_written_faithfully(first, shared, flow, finished, draws):
    document = {"p": first, "q": shared, "r": [shared, {"s": shared}]}
    text = yaml.dump(document, Dumper=Dumper, default_flow_style=flow, allow_unicode=False)
    source = YamlSource(text if finished else text.removesuffix("\n"))
    documents = source.documents()
    for _ in range(draws.draw(st.integers(1, 3))):
        target = draws.draw(st.sampled_from(list(collections_in(documents[0]))))
        keys = list(target) if isinstance(target, dict) else list(range(len(target)))
        action = draws.draw(st.sampled_from(["add", "set", "drop", "move"] if keys else ["add"]))
        key = draws.draw(st.sampled_from(keys)) if keys else None
        if action == "set":
            target[key] = draws.draw(values)
        elif action == "drop" and target is not documents[0]:
            del target[key]
        elif action == "move" and isinstance(target, dict):
            target["moved"] = {key: target.pop(key)}
        elif isinstance(target, dict):
            target["new"] = draws.draw(values)
        else:
            target.append(draws.draw(values))
    assert data(splice(source, documents)) == documents
