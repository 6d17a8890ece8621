"""Keep a lab up for work by hand: `python -m tests.lab [--argo] [--flyte] [--flyte2]`."""

import argparse
import contextlib
import signal
import sys

from tests.lab.argo import Argo
from tests.lab.cluster import Lab
from tests.lab.flyte import Flyte
from tests.lab.flyte2 import Flyte2
from tests.lab.flyte_execution import DOMAIN


def main() -> None:
    parser = argparse.ArgumentParser("python -m tests.lab", description="Keep a lab up.")
    parser.add_argument("--argo", action="store_true", help="run Argo's controller in it")
    parser.add_argument("--flyte", action="store_true", help="run Flyte in it")
    parser.add_argument("--flyte2", action="store_true", help="run Flyte 2 in it")
    wanted = parser.parse_args()
    if (
        reason := Lab.missing()
        or (wanted.argo and Argo.missing())
        or (wanted.flyte and Flyte.missing())
        or (wanted.flyte2 and Flyte2.missing())
    ):
        sys.exit(reason)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), Lab() as lab, contextlib.ExitStack() as backends:
        facts = {
            "From a shell": f'export KUBECONFIG={lab.kubeconfig} PATH="$PATH:{lab.bin}"',
            "Inside the lab": f"{lab.folder}/enter COMMAND",
            "Logs": lab.logs,
            "An image that runs": lab.busybox,
            "An image that is missing": lab.missing_image(),
            "An image that gets 429": lab.throttled_registry().image(),
        }
        if wanted.argo:
            facts["Run on Argo"] = f"kubectl create -n {Argo(lab).namespace()} -f FILE"
        if wanted.flyte:
            flyte = Flyte(lab)
            project = flyte.namespace().removesuffix(f"-{DOMAIN}")
            run = f"pyflyte run --remote -p {project} -d {DOMAIN} --image {flyte.image}"
            facts["Run on Flyte"] = f"{lab.folder}/enter {run} FILE WORKFLOW"
            facts["Flyte's API"] = f"{flyte.admin.url}/api/v1/executions/{project}/{DOMAIN}?limit=9"
        if wanted.flyte2:
            backend = backends.enter_context(Flyte2(lab).backend())
            facts["Flyte 2, inside the lab"] = f"{backend.endpoint}, for {backend.namespace}"
            facts["Flyte 2's image"] = backend.image
        lab.entry_script()
        for label, fact in facts.items():
            print(f"{label:26}{fact}")
        print("Ctrl-C ends the lab and removes it.", flush=True)
        signal.pause()


main()
