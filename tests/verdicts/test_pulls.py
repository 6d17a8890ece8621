from pathlib import Path

import pytest

from tests.builders import (
    IMAGE,
    T0,
    cause_of,
    diagnosis_of,
    event,
    not_found,
    pod,
    running,
    waiting,
)

WORDINGS = [
    line.split("\t")
    for line in Path(__file__).with_name("pull_wordings.txt").read_text().splitlines()[1:]
]
# Words that decide a verdict when a runtime says them.
MISLEADING = "timeout toomanyrequests 429 503 401 403 eof unauthorized forbidden denied throttled snapshot manifest_unknown rate-limit not-found unknown x509 i/o".split()  # noqa: E501, SIM905
BACK_OFF = f'Back-off pulling image "{IMAGE}"'


def failed(error, at=0, image=IMAGE, **more):
    return event("Failed", f'Failed to pull image "{image}": {error}', at, **more)


def spelt(error, host="registry.example.com", repository="team/app", tag="1.0"):
    image = f"{host}/{repository}:{tag}"
    return image, error.format(i=image, h=host, r=repository, t=tag)


@pytest.mark.parametrize(("cause", "error"), WORDINGS)
def test_a_wording_gives_its_cause_wherever_the_kubelet_puts_it(cause, error):
    _, error = spelt(error)
    rest = waiting("PodInitializing")

    assert cause_of(pod(waiting("ErrImagePull", error))) == cause
    assert cause_of(pod(waiting("ImagePullBackOff", f"{BACK_OFF}: ErrImagePull: {error}"))) == cause
    assert cause_of(pod(waiting("ImagePullBackOff", BACK_OFF)), failed(error)) == cause
    assert cause_of(pod(rest, init=[waiting("ErrImagePull", error, "fetch")])) == cause
    assert cause_of(pod(running(), waiting("ErrImagePull", error, "side"))) == cause


@pytest.mark.parametrize(("cause", "error"), WORDINGS)
def test_no_name_moves_a_verdict(cause, error):
    for word in MISLEADING:
        plain = word.replace("/", "")
        for parts in ({"repository": word}, {"tag": plain}, {"host": plain}):
            image, message = spelt(error, **parts)
            named = pod(waiting("ErrImagePull", message, plain), image=image, meta={"name": plain})
            assert cause_of(named) == cause, message


def test_a_back_off_with_no_cause_anywhere_is_waited_for():
    assert cause_of(pod(waiting("ImagePullBackOff", BACK_OFF))) == "pull-failing"


def test_the_latest_failure_decides():
    stuck = pod(waiting("ImagePullBackOff", BACK_OFF))
    missing, throttled = not_found(IMAGE), "pull QPS exceeded"

    assert cause_of(stuck, failed(throttled, 20), failed(missing, 10)) == "pull-throttled"
    assert cause_of(stuck, failed(throttled, 10), failed(missing, 20)) == "image-missing"


def test_another_images_failure_is_no_evidence():
    other = "registry.example.com/team/other:1.0"
    stuck = pod(waiting("ImagePullBackOff", BACK_OFF))

    assert cause_of(stuck, failed(not_found(other), image=other)) == "pull-failing"
    assert (
        cause_of(stuck, failed(not_found(other), image=other, container="main")) == "pull-failing"
    )


def test_a_pull_under_way_outranks_the_failure_that_the_status_still_shows():
    stuck, missing = pod(waiting("ErrImagePull", not_found(IMAGE))), failed(not_found(IMAGE), 10)

    assert cause_of(stuck, missing, event("Pulling", f'Pulling image "{IMAGE}"', 30)) == "starting"
    assert (
        cause_of(stuck, missing, event("Pulling", f'Pulling image "{IMAGE}"', 10))
        == "image-missing"
    )


@pytest.mark.parametrize("reason", ["ContainerCreating", "PodInitializing"])
def test_an_event_counts_before_the_status_has_caught_up(reason):
    assert cause_of(pod(waiting(reason)), failed(not_found(IMAGE))) == "image-missing"


def test_the_clock_starts_at_the_first_failure_of_the_same_cause():
    events = [failed("pull QPS exceeded", 5), failed(not_found(IMAGE), 40, first=20)]

    assert diagnosis_of(pod(waiting("ImagePullBackOff", BACK_OFF)), *events).since == T0 + 20


def test_a_missing_image_is_not_hidden_by_a_throttled_one_beside_it():
    both = pod(
        waiting("ErrImagePull", "pull QPS exceeded"), waiting("ErrImagePull", not_found(IMAGE), "b")
    )

    assert cause_of(both) == "image-missing"
