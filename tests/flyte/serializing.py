"""What flytekit would register."""

from collections import OrderedDict

from flytekit.configuration import FastSerializationSettings, ImageConfig, SerializationSettings
from flytekit.tools.translator import get_serializable

IMAGE = "registry.example.com/team/app:1"


def registered(entity, *, fast=False):
    """The protobuf of the entity, last, after those of all that it needs."""
    settings = SerializationSettings(
        ImageConfig.auto(img_name=IMAGE),
        project="project",
        domain="domain",
        version="1",
        fast_serialization_settings=FastSerializationSettings(fast, "/root", "s3://code.tar.gz"),
    )
    found = OrderedDict()
    get_serializable(found, settings, entity)
    return [model.to_flyte_idl() for model in found.values()]


def templates(entity, kind, **options):
    """The templates among them of one kind: `TaskSpec` or `WorkflowSpec`."""
    return [each.template for each in registered(entity, **options) if type(each).__name__ == kind]


def template(task, **options):
    return templates(task, "TaskSpec", **options)[-1]
