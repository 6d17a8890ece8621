"""The page, in a real browser."""

import shutil

import pytest

from bide.why.page import page
from tests.builders import waiting
from tests.why.browser import Browser
from tests.why.snapshots import THROTTLED, answer, event, pod, ran, resource

MARKUP = (
    "</script><script>window.pwned=1</script><img src=x.png onerror=window.pwned=1>"
    "<!--<script> &amp; {data} \"' \N{SNOWMAN}"
)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("Chromium must be on PATH, as chromium")
    started = Browser(program, tmp_path_factory.mktemp("profile"))
    yield started
    started.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report. Afterwards, the page must have asked for nothing and raised nothing."""
    file = tmp_path / "why.html"

    def opened(report):
        file.write_bytes(page(report))
        browser.open(file)

    yield opened
    requests = [each["request"]["url"] for each in browser.said("Network.requestWillBeSent")]
    assert [url for url in requests if not url.startswith("data:")] == [file.as_uri()]
    assert browser.said("Runtime.exceptionThrown") + browser.said("Log.entryAdded") == []


@pytest.fixture(scope="module")
def wide_report():
    """4,000 tasks that ran for a minute, and 1,000 that have been throttled for 12 minutes."""
    pods = [pod(f"done-{n}", ran(30, 90), phase="Succeeded") for n in range(4000)]
    stuck = waiting("ErrImagePull", "429 Too Many Requests")
    pods += [pod(f"stuck-{n}", stuck) for n in range(1000)]
    events = [event(f"stuck-{n}", "Failed", THROTTLED, 30, 700) for n in range(1000)]
    return answer(750, pods=pods, events=events)


@pytest.mark.soak
def test_5000_tasks_have_totals_and_can_all_be_reached(browser, show, wide_report):
    show(wide_report)

    assert browser.texts(".totals b") == ["5,000", "241h40m", "66h40m", "0"]
    assert browser.texts("#groups td")[:3] == ["1,000", "waiting", "pull-throttled"]
    assert browser.texts("#rows .row span")[0] == "done-0"
    assert len(browser.texts("#rows .row")) < 200
    browser.value("document.getElementById('scroller').scrollTop = 1e9")
    assert browser.texts("#rows .row span")[-2:] == ["stuck-999", "12m30s"]


def test_bars_are_as_long_as_their_waits_and_have_the_legends_colours(browser, show, wide_report):
    show(wide_report)
    browser.click("[data-cause=pull-throttled]")

    assert browser.texts("#shown") == ["· 1,000 of 5,000"]
    look = "e => [e.offsetWidth / e.parentNode.offsetWidth, getComputedStyle(e).backgroundColor]"
    bars = browser.value(f"[...document.querySelector('#rows .track').children].map({look})")
    dot = browser.value(f"({look})(document.querySelector('[data-cause=pull-throttled] i'))")
    assert [share for share, _ in bars] == pytest.approx([0.04, 0.96], abs=0.005)
    assert bars[0][1] != bars[1][1] == dot[1]


def test_a_task_can_be_found_and_opened(browser, show, wide_report):
    show(wide_report)
    browser.click("#search")
    browser.call("Input.insertText", text="STUCK-777")
    browser.click("#rows .row")

    assert browser.texts("#detail dd")[:2] == ["stuck-777", "waiting: pull-throttled"]


def test_markup_stays_text(browser, show):
    failed = pod(MARKUP, ran(1, 9, 1, message=MARKUP), phase="Failed", engine="argo")
    workflow = resource(status={"phase": "Running", "message": MARKUP})
    show(answer(20, pods=[failed], argo=workflow, name="run"))
    browser.click("#rows .row")

    for place in ("#message", "#groups .quiet", "#rows .row span", "#detail dd:nth-of-type(3)"):
        assert MARKUP in browser.texts(place)[0]
    assert browser.value("[window.pwned, document.images.length, document.scripts.length]") == [
        None,
        0,
        2,
    ]


def test_an_empty_namespace_gives_a_page(browser, show):
    show(answer(0))

    assert browser.texts(".totals b") == ["0", "0s", "0s", "0"]
