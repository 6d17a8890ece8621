"""What Argo's real controller says of each way in which a step can end."""

import json
from pathlib import Path

RECORDED = Path(__file__).with_name("recorded.jsonl")


def recorded():
    """Each ending by its name: Argo's `phase`, `message` and `exitCode`, and the last `pod`."""
    return {each["name"]: each for each in map(json.loads, RECORDED.read_text().splitlines())}
