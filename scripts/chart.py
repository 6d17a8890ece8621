"""Writes the roles and the admission policy of the Helm chart again, from the code."""

import argparse
import json
from pathlib import Path
from typing import Any

import yaml

from bide.commands import serve
from bide.deploy.confinement import allowed_writes, conditions, confinement
from bide.deploy.manifests import GATE_SERVICE
from bide.deploy.permissions import parts_of
from bide.deploy.roles import roles
from bide.deploy.terms import CLUSTER, Part
from bide.plugins import installed_plugins

FILE = Path(__file__).parents[1] / "charts/bide/files/access.yaml"
# The chart puts its namespace in place of this.
HOME = "RELEASE-NAMESPACE"
# By the name of a switch in the chart's access.yaml: the flags with which it is off, and on.
SWITCHES = {
    "gate": ([], ["--gate"]),
    "mutate": ([], ["--mutate"]),
    "connector": ([], ["--connector"]),
    "jobs": (["--no-argo-jobs"], []),
    "claims": (["--no-argo-claims"], []),
}


class Dumper(yaml.SafeDumper):
    """It quotes every string that has the namespace in it, as a namespace may be called `123`."""

    def represent_text(self, text: str) -> yaml.Node:
        return self.represent_scalar("tag:yaml.org,2002:str", text, '"' if HOME in text else None)


Dumper.add_representer(str, Dumper.represent_text)


def parts_without(switch: str = "") -> list[Part]:
    parser = argparse.ArgumentParser()
    serve.configure(parser)
    flags = [flag for name, (off, on) in SWITCHES.items() for flag in (on, off)[name == switch]]
    args = parser.parse_args(["-A", f"--gate-service={GATE_SERVICE}", *flags])
    return parts_of(args, installed_plugins(), HOME)


def text() -> str:
    parts, (policy, binding) = parts_without(), confinement([], HOME)
    when = {x.name: name for name in SWITCHES for x in set(parts) - set(parts_without(name))}
    described: list[dict[str, Any]] = [
        {
            "when": when.get(part.name, "always"),
            "roles": list(roles([part], (CLUSTER,), HOME)),
            "writes": allowed_writes(part),
            "conditions": list(conditions(part)),
        }
        for part in parts
    ]
    plain = json.loads(json.dumps({"policy": policy, "binding": binding, "parts": described}))
    body = yaml.dump(plain, Dumper=Dumper, sort_keys=False, default_flow_style=None, width=10_000)
    return f"# scripts/chart.py writes this file.\n{body}"


if __name__ == "__main__":
    FILE.write_text(text())
