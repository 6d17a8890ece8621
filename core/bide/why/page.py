"""The report as one HTML page that needs nothing else.

Text from the cluster reaches the page only inside a block of JSON, and the script shows it only
as text. The page's own policy forbids every request, and any script but that one.
"""

import base64
import hashlib
import json
from importlib.resources import files
from typing import Any

from bide.verdicts.causes import CAUSES
from bide.why import words
from bide.why.document import timestamp
from bide.why.report import WhyReport
from bide.why.terms import OWN_CAUSES

_MEANINGS = {cause.name: cause.meaning for cause in (*CAUSES.values(), *OWN_CAUSES)}


def page(report: WhyReport) -> bytes:
    frame, style, script = (
        files(__package__).joinpath(f"page.{kind}").read_text("utf-8")
        for kind in ("html", "css", "js")
    )
    data = json.dumps(_data(report), separators=(",", ":")).replace("<", "\\u003c")
    policy = f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}"
    return frame.format(policy=policy, style=style, script=script, data=data).encode()


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _data(report: WhyReport) -> dict[str, Any]:
    """Tasks repeat their texts, so each is stored once, and named by its place."""
    texts: dict[str, int] = {}

    def place(text: str) -> int:
        return texts.setdefault(text, len(texts))

    spans = [span for task in report.tasks for span in task.timeline]
    start = min((span.start for span in spans), default=report.now)
    tasks = [
        {
            "name": words.task_name(task, report),
            "state": place(task.standing.state),
            "cause": place(task.standing.cause),
            "evidence": place(task.standing.evidence),
            "hint": place(task.standing.hint),
            "remark": place(task.remark),
            "pod": task.pod,
            "tries": task.tries,
            "saved": task.saved,
            "waited": round(task.waited),
            "spans": [
                (place(span.cause), round(span.start - start, 1), round(span.end - start, 1))
                for span in task.timeline
            ],
        }
        for task in report.tasks
    ]
    title, state = words.heading(report)
    message = report.runs[-1].message if report.single else ""
    return {
        "title": title,
        "state": state,
        "message": message,
        "time": timestamp(report.now),
        "start": start,
        "length": max((span.end for span in spans), default=start) - start,
        "count": len(report.tasks),
        "tally": words.tally(report).partition(": ")[2],
        "waited": list(report.waited.items()),
        "worked": report.worked,
        "saved": report.saved,
        "groups": [
            {
                "count": len(group.tasks),
                "state": group.standing.state,
                "cause": group.standing.cause,
                "deadline": words.deadline(group.standing, report.now),
                "hint": group.standing.hint,
                "evidence": words.example(group, report),
            }
            for group in report.groups
        ],
        "meanings": [(name, _MEANINGS.get(name, "")) for name in {span.cause for span in spans}],
        "notes": [
            *(f"{name}, for {text}." for _, name, text in words.remedies(report)),
            *words.footnotes(report),
        ],
        "tasks": tasks,
        "texts": list(texts),
    }
