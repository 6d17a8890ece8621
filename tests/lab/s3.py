"""An S3 store in the lab (SeaweedFS), for Flyte's data and Argo's artifacts."""

import json
from weakref import WeakKeyDictionary

from bide.sandbox.programs import install
from tests.lab.api import direct_session
from tests.lab.cluster import Lab
from tests.lab.keeper import HOST, MEMORY

ADDRESS = f"{HOST}:8333"
BUCKET = "lab"
# Clients always get these keys and a region: without them, they ask a cloud's metadata service.
ACCESS_KEY = SECRET_KEY = "lab"
REGION = "us-east-1"
# The store, in the words of both Flytes' configurations.
FLYTE_STORAGE = {
    "type": "stow",
    "container": BUCKET,
    "stow": {
        "kind": "s3",
        "config": {
            "auth_type": "accesskey",
            "access_key_id": ACCESS_KEY,
            "secret_key": SECRET_KEY,
            "region": REGION,
            "endpoint": f"http://{ADDRESS}",
            "disable_ssl": "true",
        },
    },
}

_running: WeakKeyDictionary[Lab, bool] = WeakKeyDictionary()


def ensure_s3(lab: Lab) -> None:
    """Start the lab's store, with its one bucket, unless it is running."""
    if lab in _running:
        return
    keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    everything = ["Admin", "Read", "Write", "List", "Tagging"]
    users = {"identities": [{"name": "lab", "credentials": keys, "actions": everything}]}
    options = {
        "dir": "/tmp",
        "ip": "127.0.0.1",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 256,
        "volume.max": 32,
        "s3": "true",
        "s3.ip.bind": HOST,
        "s3.port.iceberg": 0,
        "s3.config": f"{MEMORY}/s3.json",
    }
    # Its sockets have fixed names in /tmp, so it gets a /tmp of its own, which holds its data too.
    lab.run(
        ["cp", install("seaweedfs==4.18") / "weed", lab.write("s3.json", json.dumps(users)), MEMORY]
    )
    private_tmp = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs tmpfs /tmp; cd /tmp; exec "$@"',
    ]
    server = [f"{MEMORY}/weed", "server", *(f"-{name}={value}" for name, value in options.items())]
    store = lab.daemon("seaweedfs", [*private_tmp, "sh", *server], env={"HOME": "/tmp"})

    # A folder under /buckets is a bucket. Storing a file also shows that a volume is ready.
    first_file = f"http://127.0.0.1:{lab.forward(8888)}/buckets/{BUCKET}/ready"
    with direct_session() as session:
        store.wait_until(lambda: session.put(first_file, data=b"ready", timeout=60).ok)
    store.wait_until(lambda: lab.connect(8333, HOST).close() is None)
    _running[lab] = True
