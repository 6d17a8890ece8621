"""Loops that must move to a wrapper and still mean the same, each with its final phase."""

from tests.argo.helpers import call, dag, pod, steps, workflow

X = "{{inputs.parameters.x}}"
TEMPLATES = [
    pod("echo", f"echo '{X}'", takes=["x"]),
    pod("give", f"printf %s '{X}' > /tmp/p", takes=["x"], gives=["p"]),
    pod("odd-fails", f"printf %s {X} > /tmp/p; exit $(({X} % 2))", takes=["x"], gives=["p"]),
    pod("fallback", f"echo '{X}'", takes=[{"name": "x", "default": "nothing came"}]),
    pod(
        "pack",
        "mkdir /tmp/out; echo one > /tmp/out/a; echo two > /tmp/out/b",
        outputs={"artifacts": [{"name": "out", "path": "/tmp/out", "archive": {"none": {}}}]},
    ),
    pod(
        "unpack",
        "cat /tmp/in > /tmp/p; [ -e /tmp/extra ] || echo alone >> /tmp/p",
        gives=["p"],
        inputs={
            "artifacts": [
                {"name": "in", "path": "/tmp/in"},
                {"name": "extra", "path": "/tmp/extra", "optional": True},
            ]
        },
    ),
    {"name": "pause", "suspend": {"duration": "0"}},
]
SIDE = call("side", "pause")
ITEM = {"x": "{{item}}"}


def case(phase, *templates, **spec):
    return phase, workflow(*templates, *TEMPLATES, parallelism=2, **spec)


def reads(tag, name="read", template="echo", **fields):
    return call(name, template, {"x": "{{" + tag + "}}"}, **fields)


CASES = {
    "steps aggregate a result, one output and all outputs": case(
        "Succeeded",
        steps(
            "main",
            call("list", "echo", {"x": '[{"n": 1}, {"n": 2}]'}),
            [
                call("a", "echo", {"x": "{{item.n}}"}, withParam="{{steps.list.outputs.result}}"),
                call("b", "give", ITEM, withItems=["u", "v"]),
            ],
            reads(
                "steps.a.outputs.result}} {{steps.b.outputs.parameters.p}} "
                "{{steps.b.outputs.parameters"
            ),
        ),
    ),
    "expressions read the item, inputs and earlier tasks": case(
        "Succeeded",
        dag(
            "main",
            call("first-one", "give", {"x": 'a "b" \\ c'}),
            call(
                "loop",
                "give",
                {
                    "x": "{{=item + inputs.parameters['the-word'] + "
                    "tasks['first-one'].outputs.parameters.p}} "
                    '{{=sprig.upper(tasks["first-one"].outputs.parameters.p)}} '
                    "{{ inputs.parameters.the-word }} {{tasks.first-one.status}}"
                },
                depends="first-one",
                withSequence={"count": "{{inputs.parameters.n}}"},
                when="{{item}} != 1",
            ),
            SIDE,
            inputs={
                "parameters": [{"name": "the-word", "value": "w"}, {"name": "n", "value": "3"}]
            },
            outputs={
                "parameters": [
                    {"name": "all", "valueFrom": {"expression": "tasks.loop.outputs.parameters.p"}}
                ]
            },
        ),
    ),
    "an empty list still counts as skipped": case(
        "Succeeded",
        dag(
            "main",
            call("list", "echo", {"x": "[ ]"}),
            call("loop", "give", ITEM, depends="list", withParam="{{tasks.list.outputs.result}}"),
            call("ran", "echo", {"x": "ran"}, depends="loop.Succeeded"),
            call("skipped", "echo", {"x": "skipped"}, depends="loop.Skipped"),
            reads("tasks.loop.outputs.parameters.p", template="fallback", depends="loop"),
            SIDE,
        ),
    ),
    "a full list still counts as succeeded": case(
        "Succeeded",
        dag(
            "main",
            call("loop", "echo", ITEM, withParam="{{workflow.parameters.list}}"),
            reads("=tasks.loop.outputs.result", depends="loop.Succeeded"),
            SIDE,
        ),
        arguments={"parameters": [{"name": "list", "value": "[1, 2]"}]},
    ),
    "a false when skips the loop with its missing list": case(
        "Succeeded",
        steps(
            "main",
            call("list", "echo", {"x": "[1]"}, when="1 == 2"),
            [
                call(
                    "loop", "echo", ITEM, withParam="{{steps.list.outputs.result}}", when="1 == 2"
                ),
                SIDE,
            ],
            call("last", "echo", {"x": "last"}),
        ),
    ),
    "a false when over a written list still counts as succeeded": case(
        "Succeeded",
        dag(
            "main",
            call("loop", "echo", ITEM, withItems=[1, 2], when="1 == 2"),
            call("ran", "echo", {"x": "ran"}, depends="loop.Succeeded"),
            SIDE,
        ),
    ),
    "steps continue on failure with the outputs that there are": case(
        "Succeeded",
        steps(
            "main",
            [call("loop", "odd-fails", ITEM, withItems=[1, 2], continueOn={"failed": True}), SIDE],
            reads("steps.loop.outputs.parameters.p}} {{steps.loop.status"),
        ),
    ),
    "a failed item lets the others run and fails the workflow": case(
        "Failed",
        dag(
            "main",
            call("loop", "odd-fails", ITEM, withItems=[1, 3, 2]),
            call("after", "echo", {"x": "after"}, depends="loop"),
            call("last", "echo", {"x": "last"}, depends="after"),
            SIDE,
        ),
    ),
    "artifacts pass through with a subPath for each item": case(
        "Succeeded",
        dag(
            "main",
            call("pack"),
            call("never", "pack", when="1 == 2"),
            call(
                "loop",
                "unpack",
                depends="pack && never",
                withItems=["a", "b"],
                arguments={
                    "artifacts": [
                        {
                            "name": "in",
                            "from": "{{tasks.pack.outputs.artifacts.out}}",
                            "subPath": "{{item}}",
                        },
                        {
                            "name": "extra",
                            "from": "{{tasks.never.outputs.artifacts.out}}",
                            "optional": True,
                        },
                    ]
                },
            ),
            SIDE,
        ),
    ),
    "global outputs, and fallbacks beside the item, pass through": case(
        "Succeeded",
        steps(
            "main",
            call("publish"),
            [
                call(
                    "loop",
                    "give",
                    {
                        "x": "{{workflow.outputs.parameters.g}} {{=item.n ?? inputs.parameters.x}} "
                        "{{=workflow.outputs.parameters.g + item.m}}"
                    },
                    withParam='[{"m": "a", "n": "b"}, {"m": "c", "o": "d"}]',
                ),
                SIDE,
            ],
            inputs={"parameters": [{"name": "x", "value": "none"}]},
        ),
        pod(
            "publish",
            "printf G > /tmp/g",
            outputs={
                "parameters": [{"name": "g", "globalName": "g", "valueFrom": {"path": "/tmp/g"}}]
            },
        ),
    ),
    "an empty sequence is skipped and gives its reader's default": case(
        "Succeeded",
        steps(
            "main",
            [call("loop", "give", ITEM, withSequence={"count": "{{workflow.parameters.n}}"}), SIDE],
            reads("steps.loop.outputs.parameters.p", template="fallback"),
            reads("steps.loop.status", "status"),
        ),
        arguments={"parameters": [{"name": "n", "value": "0"}]},
    ),
    "nested loops aggregate in order": case(
        "Succeeded",
        steps(
            "main",
            [call("outer", "inner", ITEM, withItems=["a", "b"]), SIDE],
            reads("steps.outer.outputs.parameters.p"),
        ),
        dag(
            "inner",
            call("loop", "give", {"x": X + "{{item}}"}, withItems=[1, 2]),
            SIDE,
            inputs={"parameters": [{"name": "x"}]},
            outputs={
                "parameters": [
                    {"name": "p", "valueFrom": {"parameter": "{{tasks.loop.outputs.parameters.p}}"}}
                ]
            },
        ),
    ),
    "an exit hook runs for each item": case(
        "Succeeded",
        steps(
            "main",
            [
                call(
                    "loop",
                    "give",
                    ITEM,
                    withItems=[1, 2],
                    hooks={
                        "exit": {
                            "template": "echo",
                            "arguments": {"parameters": [{"name": "x", "value": X + "{{item}}"}]},
                        }
                    },
                ),
                SIDE,
            ],
            inputs={"parameters": [{"name": "x", "value": "bye "}]},
        ),
    ),
    "an inline template reads the item and its parent's inputs": case(
        "Succeeded",
        dag(
            "main",
            {
                "name": "loop",
                "withItems": [1, 2],
                "inline": pod("", f"echo {X} {{{{item}}}} > /tmp/p", gives=["p"]),
            },
            SIDE,
            inputs={"parameters": [{"name": "x", "value": "outer"}]},
        ),
    ),
}
