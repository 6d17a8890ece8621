"""`bide harden`: rewrite Argo YAML in files, folders or standard input."""

import argparse
import difflib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from bide.adapter.commands import (
    LIMITS,
    InputError,
    add_policy_options,
    plain,
    read_input,
    site_policy_from,
)
from bide_argo.hardening.files import File, harden_files, read_file, replace_file
from bide_argo.hardening.helm import Unrendered
from bide_argo.hardening.summary import in_all
from bide_argo.workflows.manifest import WORKFLOW_LIMITS, HardenError, Topic, objects_in
from bide_argo.workflows.sensors import out_of_reach

_STDIN = "<stdin>"
_SUFFIXES = (".yaml", ".yml", ".json")
_API_GROUP = [f"argoproj.io{end}".encode(code) for end in "/\\" for code in ("utf-8", "utf-16-le")]
_LINES = re.compile(r"[^\n]*\n|[^\n]+")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Rewrite Argo workflows so that platform faults are retried for free, a fan-out counts "
        "as 1, and resource templates wait for quota. The result goes to standard output and "
        "the notes to standard error. Exits 2 if an input cannot be read or written."
    )
    parser.epilog = f"{LIMITS} {WORKFLOW_LIMITS}"
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="a file, a folder, or - for standard input; templateRefs resolve among them all",
    )
    parser.add_argument("-i", "--in-place", action="store_true", help="change the files")
    parser.add_argument("--diff", action="store_true", help="print the changes as a unified diff")
    parser.add_argument(
        "--check", action="store_true", help="change nothing; exit 1 if a file would change"
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="print no notes")
    parser.add_argument(
        "--workflow-defaults",
        metavar="FILE",
        type=Path,
        help="the controller's ConfigMap, if its workflowDefaults set retries or parallelism",
    )
    parser.add_argument(
        "--ceiling",
        metavar="N",
        type=int,
        help="the most pods that a workflow may run at once; default: up to twice its own limit",
    )
    parser.add_argument(
        "--retries-only", action="store_true", help="leave loops and parallelism as written"
    )
    add_policy_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.in_place and args.check:
        raise HardenError("--check changes nothing, so it cannot go with --in-place")
    if args.in_place and "-" in args.paths:
        raise HardenError("--in-place needs files, and - is standard input")
    site = site_policy_from(args)
    defaults = read_file(args.workflow_defaults) if args.workflow_defaults else None
    errors: list[str] = []
    files = list(_load(args.paths, errors, prints=not (args.diff or args.check or args.in_place)))
    tallies = harden_files(
        files,
        site.defaults,
        defaults.workflow_defaults() if defaults else None,
        ceiling=args.ceiling,
        retries_only=args.retries_only,
        injected=site.injected,
    )
    results = []
    for file in files:
        try:
            results.append((file, file.text()))
        except HardenError as error:
            errors.append(str(error))
    changed = [(file, text) for file, text in results if text != file.source.text]

    if not args.quiet:
        _print_notes([file for file, _ in results])
        if len(tallies) > 1:
            _say(f"{Topic.SUMMARY}: {in_all(tallies)}")
    if not errors and not any(file.manifests for file in files):
        _say("no Argo workflows were found")
    if args.diff:
        _write("".join(_diff(file, text) for file, text in changed))
    if args.check:
        for file, _ in changed:
            _say(f"{file.name}: would change")
    if args.in_place:
        for file, text in changed:
            try:
                replace_file(Path(file.name), file.encode(text))
            except OSError as error:
                errors.append(f"{file.name}: not changed: {error.strerror}")
    # A part of the input, piped on to `kubectl apply`, would pass for all of it.
    if not (args.diff or args.check or args.in_place or errors):
        _write(_one_stream([text for _, text in results]))
    for message in errors:
        _say(f"bide: {message}")
    return 2 if errors else int(args.check and bool(changed))


def _load(names: list[str], errors: list[str], *, prints: bool) -> Iterator[File]:
    """A Helm template is skipped, unless it was named and its text is to be printed."""
    seen: set[object] = set()
    for name in dict.fromkeys(names):
        is_folder = name != "-" and Path(name).is_dir()
        for path in _walk(Path(name)) if is_folder else [Path(name)]:
            label = _STDIN if name == "-" else str(path)
            try:
                only_if = _names_argo if is_folder else None
                content = read_input("-" if name == "-" else path, only_if=only_if)
                if (key := name if name == "-" else path.resolve()) in seen:
                    continue
                file = File(label, content)
                for sensor in objects_in(file.documents):
                    for sentence in out_of_reach(sensor):
                        _say(f"{label}: {sentence}")
                if file.manifests or not is_folder:
                    seen.add(key)
                    yield file
            except InputError as error:
                errors.append(f"{label}: {error}")
            except HardenError as error:
                seen.add(key)
                if isinstance(error, Unrendered) and (is_folder or not prints):
                    _say(f"skipped {error}")
                else:
                    errors.append(str(error))


def _names_argo(content: bytes) -> bool:
    """A folder holds all sorts, and only what names Argo has to be readable."""
    return any(group in content for group in _API_GROUP)


def _walk(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in _SUFFIXES and path.is_file()
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def _print_notes(files: list[File]) -> None:
    for file in files:
        for manifest in file.manifests:
            for note in manifest.notes:
                _say(f"{file.name}: {note}")


def _diff(file: File, text: str) -> str:
    old, new = _LINES.findall(file.source.text), _LINES.findall(text)
    lines = difflib.unified_diff(old, new, plain(file.name), plain(file.name))
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )


def _one_stream(texts: list[str]) -> str:
    pieces = texts[:1]
    for text in texts[1:]:
        pieces += ["" if pieces[-1].endswith("\n") else "\n", "" if text[:3] == "---" else "---\n"]
        pieces.append(text)
    return "".join(pieces)


def _write(text: str) -> None:
    sys.stdout.flush()
    rest = text.encode()
    while rest:  # unbuffered, a write to a disk that fills up is cut short and raises nothing
        rest = rest[sys.stdout.buffer.write(rest) :]
    sys.stdout.buffer.flush()


def _say(text: str) -> None:
    print(plain(text), file=sys.stderr)
