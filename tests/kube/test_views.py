"""What a view keeps of a tenant's objects, and what it passes over."""

import json

import msgspec
import pytest

from bide.kube import view as views
from bide.kube.cache import PODS
from bide.kube.decoding import Decoder, Unreadable
from bide.kube.events import LONGEST_MESSAGE, MOST_EVENTS, POD_EVENTS, EventView
from bide.kube.view import Listener, View
from bide.verdicts.objects import Event, Pod
from tests.builders import event, pod, running


def a_pod(uid, version="1", **meta):
    meta |= {"name": uid, "uid": uid, "resourceVersion": version}
    return msgspec.convert(pod(running(), meta=meta), Pod)


def an_event(uid, reason, message="", at=0):
    return msgspec.convert(event(reason, message, at) | {"metadata": {"uid": uid}}, Event)


@pytest.fixture
def said():
    return []


@pytest.fixture
def pods(said):
    return View(PODS, lambda sentence, error: said.append(sentence))


@pytest.fixture
def events(said):
    return EventView(POD_EVENTS, lambda sentence, error: said.append(sentence))


def test_long_annotations_are_cut_and_a_pod_that_is_still_too_large_is_passed_over(pods, said):
    pods.put(a_pod("noted", annotations={"note": "x" * 250_000, "bide/policy": "y" * 4000}))
    pods.put(a_pod("labelled"))
    pods.put(a_pod("labelled", "2", labels={f"key-{n}": "v" * 60 for n in range(2000)}))

    assert list(pods) == ["noted"]
    assert list(map(len, pods["noted"].metadata.annotations.values())) == [512, 4000]
    assert said == ["pods/labelled is passed over, as it is above 96 KiB"]


@pytest.mark.parametrize(("limit", "value"), [("MOST_OBJECTS", 3), ("MOST_BYTES", 1000)])
def test_a_full_view_takes_no_more_until_there_is_room(pods, said, monkeypatch, limit, value):
    monkeypatch.setattr(views, limit, value)
    for uid in "abcd":
        pods.put(a_pod(uid))
    pods.put(a_pod("a", "2"))
    assert list(pods) == ["a", "b", "c"] and len(said) == 1

    pods.remove(a_pod("b"))
    pods.put(a_pod("d", "2"))
    assert list(pods) == ["a", "c", "d"]


def test_a_listener_that_raises_keeps_nothing_from_the_next(pods, said):
    heard = []
    faulty, sound = Listener(lambda old, new: 1 / 0), Listener(lambda old, new: heard.append(new))
    with pods.followed_by(faulty), pods.followed_by(sound):
        pods.put(a_pod("a"))

    assert heard == [a_pod("a")]
    assert "ZeroDivisionError" in said[0]


@pytest.mark.parametrize("others", [0, 200])
def test_a_listener_gets_the_old_state_however_much_has_changed_since(pods, others):
    heard = []
    pods.put(a_pod("a"))
    for number in range(others):
        pods.put(a_pod(str(number)))
    with pods.followed_by(Listener(lambda old, new: heard.append((old, new)))):
        heard.clear()
        for version in "122":
            pods.put(a_pod("a", version))

        assert heard == [(a_pod("a"), a_pod("a", "2"))]


def test_a_listener_that_does_not_compare_gets_an_old_state_only_when_the_object_goes(pods):
    heard, last = [], a_pod("a", "2")
    with pods.followed_by(Listener(lambda old, new: heard.append((old, new)), compares=False)):
        pods.put(a_pod("a"))
        pods.put(last)
        pods.remove(last)

    assert heard == [(None, a_pod("a")), (None, last), (last, None)]


def test_two_views_of_one_object_each_give_their_own_version(pods):
    ahead = View(PODS, print)
    pods.put(a_pod("a"))
    ahead.put(a_pod("a", "2"))

    assert [view["a"].metadata.resource_version for view in (pods, ahead, ahead)] == ["1", "2", "2"]


def test_a_flood_of_events_is_bounded_and_pushes_out_no_other_reason(events):
    events.put(an_event("first", "Scheduled"))
    for number in range(1100):
        events.put(an_event(str(number), "Failed", f"{number} {'x' * 10_000} the cause", at=1))

    kept = events.about("u1")
    assert len(kept) == MOST_EVENTS and kept[0].reason == "Scheduled"
    assert kept[-1].message.startswith("1099 ") and kept[-1].message.endswith(" the cause")
    assert max(len(each.message) for each in kept) <= LONGEST_MESSAGE + 1


def test_an_event_is_updated_removed_and_relisted(events):
    for each in (("a", "Pulling"), ("b", "Failed"), ("c", "BackOff"), ("a", "Pulling", "", 5)):
        events.put(an_event(*each))
    events.remove(an_event("c", "BackOff"))
    assert [each.reason for each in events.about("u1")] == ["Failed", "Pulling"]

    events.begin_listing()
    assert len(events.about("u1")) == 2
    events.end_listing()
    assert events.about("u1") == ()


def test_nesting_and_odd_times_spoil_no_neighbour():
    deep = '{"f:a":' * 9000 + '"}]\\""' + "}" * 9000
    items = [
        json.dumps({"metadata": {"uid": "plain"}}),
        '{"metadata": {"managedFields": [{"fieldsV1": ' + deep + '}], "uid": "deep"}}',
        json.dumps({"metadata": {"uid": "old"}, "status": {"startTime": "0000-01-01T00:00:00Z"}}),
    ]
    page = f'{{"metadata": {{"resourceVersion": "7"}}, "items": [{",".join(items)}]}}'
    lines = "".join(f'{{"type": "ADDED", "object": {item}}}\n' for item in items)

    listed, version, _ = Decoder(Pod).page(page.encode())

    assert listed == [item for _, item in Decoder(Pod).changes(lines.encode())]
    assert [(type(each), each.metadata.uid) for each in listed] == [
        (Pod, "plain"),
        (Pod, "deep"),
        (Unreadable, "old"),
    ]
    assert version == "7"
