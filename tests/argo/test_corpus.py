"""Other people's workflows. `BIDE_ARGO_CORPUS` lists the folders, separated as in PATH."""

import re
from collections import Counter

import pytest

from bide import Policy
from bide_argo import HardenError
from bide_argo.hardening.files import File
from tests.argo.helpers import FOLDERS, harden_text, harden_texts, lint, needs_lint, squeezed

OTHER_POLICY = Policy(resubmits=3, quota_wait="1h", pull_grace="5m")

pytestmark = [
    pytest.mark.skipif(not FOLDERS, reason="BIDE_ARGO_CORPUS names no folders of workflows"),
    pytest.mark.parametrize("folder", FOLDERS or [None], ids=str),
    pytest.mark.timeout(1800),
]


def read(folder):
    """The files that hold workflows, and those that bide cannot read."""
    readable, unreadable = {}, {}
    for path in sorted(folder.rglob("*.y*ml")):
        name, content = str(path.relative_to(folder)), path.read_bytes()
        try:
            if b"argoproj.io" in content and (file := File(name, content)).manifests:
                readable[name] = file.source.text
        except HardenError:
            unreadable[name] = content.decode(errors="replace")
    return readable, unreadable


def rejected(texts, scratch):
    """Lint in batches, because the linter refuses two templates of one name."""
    batches = []
    for name, text in texts.items():
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / name).write_bytes(text.encode())
        defines = {(m.kind, m.name) for m in File(name, text.encode()).manifests if m.is_library}
        batch = next((each for each in batches if not each[1] & defines), None)
        if batch is None:
            batches.append(batch := ([], set()))
        batch[0].append(name)
        batch[1].update(defines)
    return {name: why for names, _ in batches for name, why in lint(scratch, names).items()}


def comments(text):
    return Counter(each.strip() for each in re.findall(r"(?:^|\s)(#.*)", text))


@needs_lint
@pytest.mark.parametrize("squeeze", [False, True], ids=["as written", "every loop starving"])
def test_what_argo_accepted_it_still_accepts(folder, squeeze, tmp_path):
    texts, _ = read(folder)
    if squeeze:
        texts = {name: squeezed(text) for name, text in texts.items()}
    already = rejected(texts, tmp_path / "before")
    assert len(already) < len(texts)
    together = harden_texts(texts)
    singly = {name: harden_text(text) for name, text in texts.items()}
    for way, results in (("together", together), ("singly", singly)):
        now = rejected(results, tmp_path / way)
        assert {name: why for name, why in now.items() if name not in already} == {}
    moved = sum(text.count('"role":"fan-out"') for text in together.values())
    print(f"{folder.name}: {len(texts) - len(already)} of {len(texts)} lint; {moved} loops moved")


@needs_lint
def test_what_bide_cannot_read_argo_cannot_either(folder):
    for name in read(folder)[1]:
        assert lint(folder, [name])


@pytest.mark.parametrize("squeeze", [False, True], ids=["as written", "every loop starving"])
def test_a_second_pass_changes_nothing_and_a_new_policy_goes_over_the_old(folder, squeeze):
    texts, _ = read(folder)
    if squeeze:
        texts = {name: squeezed(text) for name, text in texts.items()}
    once = harden_texts(texts)
    assert harden_texts(once) == once
    other = harden_texts(texts, OTHER_POLICY)
    assert harden_texts(once, OTHER_POLICY) == other == harden_texts(other)
    for name, text in texts.items():
        assert comments(once[name]) == comments(text), name
        alone = harden_text(text)
        assert harden_text(alone) == alone, name
