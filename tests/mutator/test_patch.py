"""The Mutator's JSON patches, as a real API server applies them."""

from hypothesis import example, given, settings
from hypothesis import strategies as st

from bide.admission.patch import patch_between
from tests.argo.helpers import pod, workflow
from tests.stage import Stage
from tests.verdicts.test_fuzz import SEEDED

LONG = {"expression": "x" * 300}
KEYS = st.sampled_from(["a", "b", "0", "a/b", "~0", "~1"])
VALUES = st.recursive(
    st.sampled_from([2, "", "text", LONG]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


def test_the_api_server_makes_the_second_object_of_the_first(own_api):
    namespace = Stage(own_api).name
    own_api.create(workflow(pod("work")), namespace)

    @given(VALUES, VALUES)
    @example([{"a": 2}], [{"a": 2, "b": LONG}, LONG, {"a": LONG}, LONG])
    @settings(SEEDED, max_examples=100)
    def check(before, after):
        start = {"op": "add", "path": "/status", "value": {"value": before}}
        patch = patch_between({"status": {"value": before}}, {"status": {"value": after}})

        stored = own_api.patch("workflows", "test", namespace, [start, *patch])

        assert stored["status"] == {"value": after}

    check()


def test_a_long_value_is_sent_once():
    patch = patch_between({"list": [{}, {}]}, {"list": [{"a": LONG}, {"a": LONG}]})

    assert patch == [
        {"op": "add", "path": "/list/0/a", "value": LONG},
        {"op": "copy", "from": "/list/0/a", "path": "/list/1/a"},
    ]
