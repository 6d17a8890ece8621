"""No input crashes a parser, or makes it do more than linear work."""

import contextlib
import json
import re
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import bide
from bide.verdicts.duration import parse_duration
from bide.verdicts.lines import observe_line
from bide.verdicts.quantity import parse_quantity
from tests.builders import CASES, event, exited, pod, refusal, unschedulable, waiting

SEEDED = settings(
    derandomize=True, max_examples=300, deadline=None, suppress_health_check=list(HealthCheck)
)
MESSAGES = sorted(set(re.findall(r'"message": ("(?:[^"\\]|\\.)*")', json.dumps(CASES))))
WORDS = sorted({word for text in MESSAGES for word in re.split(r"(\W)", json.loads(text))})

spliced = st.builds(
    lambda text, cut, filler, more: (lambda s: s[:cut] + filler + s[cut + more :])(
        json.loads(text)
    ),
    st.sampled_from(MESSAGES),
    st.integers(0, 200),
    st.text(max_size=8) | st.sampled_from(WORDS),
    st.integers(0, 20),
)
messages = spliced | st.text() | st.lists(st.sampled_from(WORDS), max_size=40).map("".join)
numbers = st.text("0123456789.+-eEinumkKMGTPhsd _\N{SUPERSCRIPT TWO}", max_size=12) | st.text()
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | numbers,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3)
    ),
    max_leaves=5,
)


def places(text):
    """The text, in each place where a rule reads one."""
    yield from bide.observe(
        refusal(403, text), unschedulable(text), pod(phase="Failed", message=text)
    )
    for status in (
        waiting("ErrImagePull", text),
        waiting("CreateContainerError", text),
        exited(128, "StartError", text),
    ):
        yield from bide.observe(pod(status))
    for reason in ("Failed", "FailedMount", "Evicted"):
        yield from bide.observe(pod(waiting("ContainerCreating")), event(reason, text))
    yield from bide.observe(unschedulable(""), event("NotTriggerScaleUp", text))
    yield from filter(None, [observe_line(text)])


def judge(observation):
    return bide.decide(bide.diagnose(observation), bide.Policy(), bide.History(), 0)


@SEEDED
@given(messages)
def test_any_message_gets_a_verdict_of_bounded_length(text):
    for observation in places(text):
        message = judge(observation).message
        assert message.startswith("bide: ")
        assert len(message) < 2000


@SEEDED
@given(numbers)
def test_a_number_is_read_or_refused(text):
    for parse in (parse_quantity, parse_duration):
        with contextlib.suppress(bide.BideError):
            assert parse(text) == parse(f" {text}\n")


@SEEDED
@given(
    st.dictionaries(st.sampled_from(["version", "pull_grace", "resubmits", "caps", ""]), values)
    | values,
    st.text(),
)
def test_a_policy_is_read_or_refused(stored, text):
    for read, source in (
        (bide.Policy.from_json, json.dumps(stored)),
        (bide.Policy.from_toml, text),
    ):
        with contextlib.suppress(bide.PolicyError):
            policy = read(source)
            assert bide.Policy.from_json(policy.to_json()) == policy


@SEEDED
@given(st.sampled_from(CASES), st.randoms(use_true_random=False), values)
def test_a_damaged_object_is_judged_or_refused(case, dice, value):
    parent = damaged = json.loads(json.dumps(case["input"]))
    while True:
        key = dice.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not (isinstance(parent[key], dict | list) and parent[key] and dice.random() < 0.9):
            break
        parent = parent[key]
    parent[key] = value
    with contextlib.suppress(bide.InputError):
        assert all(judge(observation).cause for observation in bide.observe(damaged))


FLOOD = """
import contextlib, resource, bide
from tests.verdicts.test_fuzz import *
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
for piece in PIECES:
    text = piece * (1_000_000 // len(piece))
    for observation in places(text):
        judge(observation)
    for parse in (parse_quantity, parse_duration, bide.Policy.from_json, bide.Policy.from_toml):
        with contextlib.suppress(bide.BideError):
            parse(text)
"""
PIECES = [
    *('"', "\\", "a", "a.", "1", "1s", " ", ",", "[", "a=1,", "0/", "exec: ", "Pod ", 'image "'),
    *(
        "exceeded quota: q, requested: ",
        'admission webhook "',
        "code = NotFound ",
        "failed quota: ",
    ),
    *(
        'Failed to pull image "',
        'persistentvolumeclaim "',
        "Pod Allocate failed due to ",
        "max cluster ",
    ),
]


@pytest.mark.timeout(900)
@pytest.mark.soak
def test_a_megabyte_of_any_repeated_piece_is_got_through(pytestconfig):
    """Work that grew with the square of the length would take hours, and be killed."""
    done = subprocess.run(
        [sys.executable, "-c", FLOOD], cwd=pytestconfig.rootpath, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
