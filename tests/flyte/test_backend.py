import pytest
import yaml

from bide import BideError
from bide_flyte.backend import Backend, read_backend
from bide_flyte.check.backend import CheckedConfig
from bide_flyte.connector_service.defaults import read_defaults

GRACE = "plugins:\n  k8s:\n    image-pull-backoff-grace-period: 1h0m0s\n"
CAUSE = "propeller:\n  node-config:\n    ignore-retry-cause: true\n"


def read(folder, *texts, encoding="utf-8"):
    files = [folder / f"{number}.yaml" for number in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.write_text(text, encoding)
    return read_backend(files)


def test_files_and_config_maps_say_the_same(tmp_path):
    config_map = yaml.safe_dump({"kind": "ConfigMap", "data": {"a.yaml": GRACE, "b.yaml": CAUSE}})
    wanted = Backend(pull_grace=3600, ignore_retry_cause=True)

    assert read(tmp_path, GRACE, CAUSE) == wanted
    assert read(tmp_path, config_map) == wanted
    assert read(tmp_path, (GRACE + CAUSE).replace("\n", "\r\n"), encoding="utf-16") == wanted


def test_the_last_file_wins(tmp_path):
    assert read(tmp_path, GRACE, GRACE.replace("1h0m0s", "10m")).pull_grace == 600


def test_serve_and_check_read_a_setting_alike_in_each_form_that_flyte_takes(tmp_path):
    first, second = files = [tmp_path / "a.yaml", tmp_path / "b.yaml"]
    first.write_text(
        "Plugins: {k8s: {default-labels: [{Team: a}], default-annotations: {a: 1, b: 1},"
        " Image-Pull-Backoff-Grace-Period: wrong}}"
    )
    second.write_text(
        "plugins: {K8s: {default-annotations: {b: false}, IMAGE-pull-backoff-grace-period: 1h}}\n"
        "propeller: {node-config: {max-node-retries-system-failures: '0', ignore-retry-cause: T}}"
    )
    checked, defaults = CheckedConfig(files), read_defaults(files)

    wanted = Backend(pull_grace=3600, system_retries=0, ignore_retry_cause=True)
    assert read_backend(files) == checked.backend == wanted
    assert defaults == {"labels": {"Team": "a"}, "annotations": {"a": "1", "b": "0"}}
    assert checked.get("plugins.k8s.default-labels", dict) == defaults["labels"]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "not Flyte's configuration"),
        ("plugins: [", "YAML is cut off or not valid"),
        (GRACE.replace("1h0m0s", "long"), "image-pull-backoff-grace-period: 'long' is not a"),
        (
            CAUSE.replace("true", "maybe"),
            "3: propeller.node-config.ignore-retry-cause must be true",
        ),
        ("plugins: " + "[" * 200 + "]" * 200, "nested over"),
        ("plugins: &a [*a]", "no finished anchor"),
        (
            yaml.safe_dump({"kind": "ConfigMap", "data": {"a.yaml": "[" * 200 + "]" * 200}}),
            "nested over",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_cannot_be_used_is_named(tmp_path, text, complaint):
    with pytest.raises(BideError, match=rf"0\.yaml:.*{complaint}"):
        read(tmp_path, text)
