"""Harden a Hera workflow with one call.

python examples/argo/whole_workflow.py | kubectl create -f -
"""

from hera.workflows import DAG, Container, Parameter, Workflow

from bide_argo import Policy, harden

with Workflow(generate_name="whole-", entrypoint="main", parallelism=3) as workflow:
    say = Container(
        name="say",
        image="busybox",
        command=["echo", "{{inputs.parameters.word}}"],
        inputs=[Parameter(name="word")],
    )
    with DAG(name="main"):
        say(name="each", arguments={"word": "{{item}}"}, with_items=["a", "b", "c", "d"])
        first = say(name="first", arguments={"word": "first"})
        first >> say(name="second", arguments={"word": "second"})

hardened = harden(workflow, Policy(pull_grace="30m"))

if __name__ == "__main__":
    print(hardened.to_yaml())  # or hardened.create(), with an Argo server
