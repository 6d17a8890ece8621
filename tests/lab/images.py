"""Container images, put together from folders and pushed to the lab's registry."""

import hashlib
import json
import platform
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from tests.lab.api import Json, direct_session

REGISTRY_PORT = 5000
REGISTRY = f"localhost:{REGISTRY_PORT}"
BUSYBOX = f"{REGISTRY}/busybox:1"
PAUSE = f"{REGISTRY}/pause:1"
OCI = "application/vnd.oci.image"
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


@contextmanager
def image_root() -> Iterator[Path]:
    """An empty folder to fill with an image's files."""
    with tempfile.TemporaryDirectory(prefix="bide-image-") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


def place(source: str | Path, target: Path) -> None:
    """Copy a file with its mode and time, making the folders above it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source, target)


def pack(folder: Path, archive: IO[bytes]) -> None:
    """Write a folder as a layer. It is left uncompressed: it only ever crosses loopback."""
    command = ["tar", "--create", "--owner=0", "--group=0", "--directory", folder, "."]
    subprocess.run(command, stdout=archive, check=True)


class Registry:
    def __init__(self, url: str) -> None:
        self._url = url
        self._session = direct_session()
        self._images: dict[str, tuple[list[Json], Json]] = {}

    def push_basics(self) -> None:
        """Push busybox, and the image that holds each pod's namespaces."""
        with image_root() as root:
            place(shutil.which("busybox"), root / "bin/busybox")
            applets = subprocess.check_output(["busybox", "--list"], text=True).split()
            for applet in set(applets) - {"busybox"}:
                (root / "bin" / applet).symlink_to("busybox")
            for folder, mode in (("tmp", 0o1777), ("root", 0o755), ("etc", 0o755)):
                (root / folder).mkdir()
                (root / folder).chmod(mode)
            (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
            self.push("busybox:1", root, base=None, cmd=["sh"])
        self.push("pause:1", cmd=["sleep", "2147483647"])

    def push(
        self,
        name: str,
        *layers: Path,
        base: str | None = BUSYBOX,
        entrypoint: Sequence[str] | None = None,
        cmd: Sequence[str] | None = None,
        env: Mapping[str, str] | None = None,
        workdir: str | None = None,
        user: str | None = None,
    ) -> str:
        """Push `base` plus folders or tar files as `repository:tag`, and return its reference."""
        repository, tag = name.split(":")
        inherited, settings = self._images[base] if base else ([], {"Env": ["PATH=/usr/bin:/bin"]})
        for layer in inherited:
            origin = base.removeprefix(f"{REGISTRY}/").split(":")[0]
            query = {"mount": layer["digest"], "from": origin}
            self._call("POST", f"{self._url}/v2/{repository}/blobs/uploads/", params=query)
        stack = [*inherited, *(self._push_layer(repository, layer) for layer in layers)]

        variables = dict(entry.split("=", 1) for entry in settings["Env"]) | dict(env or {})
        changes = {
            "Entrypoint": entrypoint,
            "Cmd": cmd,
            "WorkingDir": workdir,
            "User": user,
            "Env": [f"{key}={value}" for key, value in variables.items()],
            # An id of its own, or the kubelet may report the image under a twin's name.
            "Labels": {"name": name},
        }
        settings = settings | {key: value for key, value in changes.items() if value is not None}
        self._push_manifest(repository, tag, stack, settings)
        self._images[f"{REGISTRY}/{name}"] = stack, settings
        return f"{REGISTRY}/{name}"

    def uncached(self, source: str | None = None) -> str:
        source = source or BUSYBOX
        repository = source.removeprefix(f"{REGISTRY}/").split(":")[0]
        return self.push(f"{repository}:v{secrets.token_hex(4)}", base=source)

    def _push_manifest(self, repository: str, tag: str, stack: list[Json], settings: Json) -> None:
        configuration = {
            "os": "linux",
            "architecture": ARCHITECTURES[platform.machine()],
            "config": settings,
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"] for layer in stack]},
        }
        with tempfile.TemporaryFile() as blob:
            blob.write(json.dumps(configuration).encode())
            described = self._push_blob(repository, blob, f"{OCI}.config.v1+json")
        kind = f"{OCI}.manifest.v1+json"
        manifest = {"schemaVersion": 2, "mediaType": kind, "config": described, "layers": stack}
        url = f"{self._url}/v2/{repository}/manifests/{tag}"
        self._call("PUT", url, json=manifest, headers={"Content-Type": kind})

    def _push_layer(self, repository: str, layer: Path) -> Json:
        with tempfile.TemporaryFile() if layer.is_dir() else layer.open("rb") as archive:
            if layer.is_dir():
                pack(layer, archive)
            return self._push_blob(repository, archive, f"{OCI}.layer.v1.tar")

    def _push_blob(self, repository: str, blob: IO[bytes], kind: str) -> Json:
        blob.seek(0)
        digest = "sha256:" + hashlib.file_digest(blob, "sha256").hexdigest()
        size = blob.tell()
        blob.seek(0)
        upload = self._call("POST", f"{self._url}/v2/{repository}/blobs/uploads/")["Location"]
        self._call("PUT", upload, params={"digest": digest}, data=blob)
        return {"mediaType": kind, "digest": digest, "size": size}

    def _call(self, method: str, url: str, **options: object) -> Mapping[str, str]:
        response = self._session.request(method, url, timeout=240, **options)
        if not response.ok:
            raise RuntimeError(f"the registry refused {method} {url}: {response.text}")
        return response.headers
