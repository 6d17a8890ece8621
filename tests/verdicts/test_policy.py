import pickle
from datetime import timedelta

import pytest

from bide import Policy, PolicyError
from bide.verdicts.duration import format_duration, parse_duration
from bide.verdicts.policy import OPTIONS, PolicyOptions, SitePolicy, read_stored


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("35s", 35),
        ("1h30m", 5400),
        ("1.5h", 5400),
        ("2 days", 172_800),
        (" 3m0s ", 180),
        ("0", 0),
        ("250ms", 0.25),
        ("10 MIN", 600),
    ],
)
def test_durations_are_read_as_people_write_them(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)
    assert parse_duration(format_duration(seconds)) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"pull_grace": "soon"}, "pull_grace: 'soon' is not a duration"),
        ({"pull_grace": 30}, "pull_grace: '30' is not a duration"),
        ({"pull_grace": "-5m"}, "pull_grace: '-5m' is negative"),
        ({"pull_grace": None}, "pull_grace: None is not a duration"),
        ({"quota_wait": "99999d"}, "quota_wait: '99999d' is longer than"),
        ({"resubmits": -1}, "resubmits: -1 is not a whole number"),
        ({"resubmits": True}, "resubmits: True is not a whole number"),
        ({"pull_grase": "1m"}, "unknown option 'pull_grase'; did you mean pull_grace?"),
        ({"self": 1}, "unknown option 'self'"),
    ],
)
def test_a_wrong_option_is_named(options, complaint):
    with pytest.raises(PolicyError) as raised:
        Policy(**options)
    assert complaint in str(raised.value)


def test_a_policy_is_one_value_however_it_is_written():
    policy = Policy(pull_grace=timedelta(minutes=90), resubmits=3)

    assert policy.to_json() == '{"version":1,"pull_grace":"1h30m","resubmits":3}'
    assert Policy.from_json(policy.to_json()) == policy
    assert Policy.from_toml('resubmits = 3\npull_grace = "90m"') == policy
    assert hash(pickle.loads(pickle.dumps(policy))) == hash(policy)
    with pytest.raises(AttributeError):
        policy.resubmits = 4


@pytest.mark.parametrize("text", ["", "[]", "{", '{"version": 2}', "[" * 100_000])
def test_a_broken_annotation_is_refused(text):
    with pytest.raises(PolicyError):
        Policy.from_json(text)


def test_a_pod_overrides_only_what_it_gives_and_stays_within_the_caps():
    site = SitePolicy.from_toml('pull_grace = "10m"\nnode_wait = "2h"\n[caps]\nquota_wait = "6h"')
    policy = site.resolve(Policy(pull_grace="30m", quota_wait="48h"))

    assert policy == Policy(pull_grace="30m", node_wait="2h", quota_wait="6h")
    assert site.resolve(Policy()).quota_wait == timedelta(hours=6)


def test_every_option_is_typed():
    assert set(PolicyOptions.__annotations__) == set(OPTIONS)
    assert set(Policy.__annotations__) == {*OPTIONS, "given"}


@pytest.mark.parametrize(
    ("other", "named"),
    [('"oom_factor":2', "'oom_factor'"), ('"quota_wait":{"of":"a later form"}', "quota_wait")],
)
def test_a_stored_option_that_cannot_be_read_is_skipped_and_voids_nothing(other, named):
    policy, problem = read_stored(f'{{"version":1,"pull_grace":"6h",{other},"resubmits":0}}')

    assert policy == Policy(pull_grace="6h", resubmits=0)
    assert named in problem


@pytest.mark.parametrize("text", ["", "{", "[]", '{"version":2,"pull_grace":"6h"}', "[" * 2000])
def test_a_stored_policy_that_is_none_is_left_out_and_reported(text):
    policy, problem = read_stored(text)

    assert policy == Policy()
    assert "bide/policy is left out" in problem


def test_the_report_on_a_stored_policy_stays_short():
    options = ",".join(f'"option{number}":1' for number in range(250))

    problem = read_stored(f"{{{options}}}").problem

    assert "250 options are skipped" in problem
    assert len(problem) < 1000
