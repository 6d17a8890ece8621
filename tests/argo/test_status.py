"""What `bide why` reads from the spec and the status that a tenant can write in a Workflow."""

import base64
import gzip
import json

import msgspec
import pytest

from bide_argo.why.nodes import StoredWorkflow, Tree
from bide_argo.why.settings import policy_of

NODES = json.dumps({"a": {"id": "a", "name": "w.step"}}).encode()
DEEP = '{"a":{"inputs":{"x":' + "[" * 20_000 + "]" * 20_000 + "}}}"


def tree_of(packed, **spec):
    status = {"compressedNodes": base64.b64encode(packed).decode()}
    stored = {"metadata": {"name": "w"}, "spec": spec, "status": status}
    return Tree(msgspec.convert(stored, StoredWorkflow))


@pytest.mark.parametrize(
    "packed", [gzip.compress(NODES)[:20], gzip.compress(DEEP.encode())], ids=["cut", "deep"]
)
def test_compressed_nodes_that_cannot_be_read_are_said_to_be_missing(packed):
    tree = tree_of(packed)
    assert not tree.by_id
    assert "compressed nodes are damaged" in tree.unread


@pytest.mark.parametrize(
    ("text", "resubmits"),
    [('{"resubmits":{{ workflow.parameters.n }}}', 4), (DEEP, 10)],
    ids=["tag", "deep"],
)
def test_a_steps_policy_has_its_parameters_filled_in_or_else_the_defaults(text, resubmits):
    tree = tree_of(
        gzip.compress(NODES),
        arguments={"parameters": [{"name": "n", "value": "4"}]},
        podMetadata={"annotations": {"bide/policy": text}},
    )
    assert policy_of(tree, tree.by_name["w.step"]).resubmits == resubmits
