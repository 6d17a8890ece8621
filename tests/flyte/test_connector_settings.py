"""Settings that the connector reads before it reaches a cluster."""

import os
import subprocess
import sys

import pytest

from bide import BideError
from bide_flyte.connector_service.defaults import read_defaults

CONFIG = """\
plugins:
  k8s:
    default-labels: {team: café, tier: 2}
    default-annotations:
      - example.com/Inject: "false"
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_sites_defaults_replace_flytes_however_the_file_was_saved(tmp_path, encoding):
    (file := tmp_path / "flyte.yaml").write_text(CONFIG, encoding, newline="\r\n")

    assert read_defaults([file]) == {
        "labels": {"team": "café", "tier": "2"},
        "annotations": {"example.com/Inject": "false"},
    }


def test_defaults_that_are_no_mapping_are_named(tmp_path):
    (file := tmp_path / "flyte.yaml").write_text("plugins: {k8s: {default-labels: [team]}}")

    with pytest.raises(BideError, match="default-labels must be a mapping"):
        read_defaults([file])


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({}, "set BIDE_NAMESPACES"),
        ({"BIDE_NAMESPACES": "a"}, "cannot load credentials from absent"),
    ],
)
@pytest.mark.soak
def test_in_flytekits_server_a_wrong_setting_stops_the_start(tmp_path, env, words):
    argv = [sys.executable, "-c", "import bide_flyte.connector"]
    env |= {"PATH": os.environ["PATH"], "HOME": tmp_path, "KUBECONFIG": "absent", "COLUMNS": "200"}
    done = subprocess.run(argv, env=env, cwd=tmp_path, capture_output=True, text=True, check=False)

    assert done.returncode == 1
    assert words in done.stderr.strip().rpartition("Error: ")[2]
