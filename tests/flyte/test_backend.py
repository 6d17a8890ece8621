import pytest
import yaml

from bide import BideError
from bide_flyte.backend import Backend, read_backend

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


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "not Flyte's configuration"),
        ("plugins: [", "not valid YAML"),
        (GRACE.replace("1h0m0s", "long"), "image-pull-backoff-grace-period: 'long' is not a"),
    ],
)
def test_a_file_that_cannot_be_used_is_named(tmp_path, text, complaint):
    with pytest.raises(BideError, match=rf"0\.yaml: .*{complaint}"):
        read(tmp_path, text)
