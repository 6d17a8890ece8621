"""Other people's workflows. `BIDE_ARGO_CORPUS` lists the folders, separated as in PATH."""

import pytest

from bide import BideError
from bide.check import check
from bide_argo import HardenError
from tests.argo.helpers import FOLDERS, harden_text, lint, needs_lint, squeezed

pytestmark = [
    pytest.mark.skipif(not FOLDERS, reason="BIDE_ARGO_CORPUS names no folders of workflows"),
    needs_lint,
    pytest.mark.timeout(1800),
]


@pytest.mark.parametrize("squeeze", [False, True], ids=["as written", "every loop starving"])
@pytest.mark.parametrize("folder", FOLDERS or [None], ids=str)
def test_each_is_read_and_once_hardened_neither_starves_nor_dies(folder, squeeze, tmp_path):
    checked, before, left = 0, 0, []
    for path in sorted(folder.rglob("*.y*ml")):
        try:
            text = path.read_text(errors="replace")
            text = squeezed(text) if squeeze else text
            hardened = harden_text(text)
        except HardenError:
            continue
        (file := tmp_path / "workflow.yaml").write_text(text)
        try:
            before += len(check(file).findings)
        except BideError as error:
            if "there is no workflow" not in str(error) and not lint(tmp_path, [file.name]):
                left.append((path, error))
            continue
        file.write_text(hardened)
        checked += 1
        left += [(path, each) for each in check(file).findings if each.code != "invalid"]
    print(f"{folder.name}: {checked} files, {before} findings before hardening")
    assert checked
    assert left == []
