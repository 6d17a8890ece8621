"""Argo workflows that wait, or fail, for a known reason."""


def step(name, image, script="true", cpu=None, **fields):
    container = {"image": image, "command": ["sh", "-c", script]}
    if cpu:
        container["resources"] = {"requests": {"cpu": cpu}}
    return {"name": name, "container": container} | fields


def workflow(name, *templates, **spec):
    spec = {"entrypoint": templates[0]["name"], "templates": list(templates), **spec}
    return {"metadata": {"name": name}, "spec": spec}


def call(name, template, **fields):
    return {"name": name, "template": template} | fields


def narrow_dag(image):
    """Of five items and `other`, two start and four wait. `last` is not yet due."""
    tasks = [
        call("item", "work", withSequence={"count": "5"}),
        call("other", "work"),
        call("last", "work", depends="item && other"),
    ]
    main = {"name": "main", "parallelism": 2, "dag": {"tasks": tasks}}
    return workflow("narrow-dag", main, step("work", image))


def narrow_steps(image):
    """One of four items starts."""
    groups = [[call("item", "work", withItems=["a", "b", "c", "d"])], [call("last", "work")]]
    return workflow(
        "narrow-steps", {"name": "main", "steps": groups}, step("work", image), parallelism=1
    )


def locked(image, width):
    """One step holds the mutex, and the others wait for it."""
    lock = {"mutexes": [{"name": "gpu"}]}
    main = {"name": "main", "steps": [[call("item", "work", withSequence={"count": str(width)})]]}
    return workflow("locked", main, step("work", image, synchronization=lock))


def over_quota(image):
    main = {"name": "main", "steps": [[call("item", "work", withSequence={"count": "3"})]]}
    return workflow("over-quota", main, step("work", image, cpu="100m"))


def in_turn(image):
    main = {"name": "main", "parallelism": 1, "steps": [[call("a", "work"), call("b", "work")]]}
    return workflow("in-turn", main, step("work", image, "sleep 2"))


def failing(name, image, **strategy):
    return workflow(name, step("work", image, "exit 3", retryStrategy=strategy))
