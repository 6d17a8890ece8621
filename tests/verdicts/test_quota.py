"""Quantities, and the line between "full now" and "can never fit"."""

from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bide.verdicts.quantity import QuantityError, format_quantity, parse_quantity
from tests.builders import diagnosis_of, refusal
from tests.lab.api import ApiError

FORMS = [
    *(
        "1",
        "0",
        "+1",
        "1.",
        ".5",
        "0.1n",
        "100n",
        "100u",
        "1.0001m",
        "1k",
        "1K",
        "1Ki",
        "1ki",
        "1.5Gi",
    ),
    *("1E", "1Ei", "16Ei", "1e3", "1E3", "1e-3", "1e+3", "1e3Ki", "1_000", "NaN", "Infinity", "Mi"),
    *(
        ".",
        "1 Gi",
        "1GB",
        "0x10",
        "1..2",
        "\u0661",
        "9007199254740993",
        "0.000000000001",
        "1e",
        "1mi",
    ),
    *("1e1002", "25e+0000002", "1e-1002", "0e1002", "1e4294967299", "1e9223372036854775808"),
    *("7" * 70, "0" * 70 + "1", f"1.{'0' * 100}1", f"0.{'3' * 100}Ei", f"0.5{'0' * 100}Ki"),
]


def exceeded(resource, requested, used, limit):
    amounts = (
        f"requested: {resource}={requested}, used: {resource}={used}, limited: {resource}={limit}"
    )
    return diagnosis_of(refusal(403, f'pods "p" is forbidden: exceeded quota: team, {amounts}'))


@pytest.mark.parametrize(
    ("resource", "requested", "limit", "cause"),
    [
        ("limits.memory", "1Gi", "1073741824", "quota-full"),
        ("limits.memory", "1073741825", "1Gi", "quota-never-fits"),
        ("limits.memory", "1Gi", "1G", "quota-never-fits"),
        ("limits.memory", "1G", "1Gi", "quota-full"),
        ("cpu", "1", "0", "quota-full"),
        ("cpu", "1000m", "1", "quota-full"),
        ("cpu", "1001m", "1", "quota-never-fits"),
        ("requests.ephemeral-storage", "9007199254740993", "9007199254740992", "quota-never-fits"),
        ("requests.example.com/a_b", "1e3", "1k", "quota-full"),
        ("hugepages-2Mi", "2Ei", "2E", "quota-never-fits"),
        ("limits.memory", "2Gi", "1...", "quota-full"),
    ],
)
def test_the_arithmetic_is_exact(resource, requested, limit, cause):
    assert exceeded(resource, requested, "1", limit).cause.name == cause


def test_the_hint_says_how_much_is_missing():
    assert "limits.memory=2Gi is 512Mi short, with 1536Mi of 3Gi in use" in (
        exceeded("limits.memory", "2Gi", "1536Mi", "3Gi").hint
    )
    assert "cpu=2500m is above the limit of 2" in exceeded("cpu", "2500m", "0", "2").hint


@settings(derandomize=True, max_examples=200)
@given(st.integers(0, 2**62), st.sampled_from([1, 1000, 10**9]), st.booleans())
def test_what_is_spelt_reads_back(count, per_unit, binary):
    amount = Fraction(count, per_unit)
    assert parse_quantity(format_quantity(amount, binary=binary)) == amount


@pytest.mark.parametrize("form", FORMS)
def test_a_quantity_means_what_it_means_to_the_api_server(api, form):
    # An emptyDir's size is kept as it is parsed. Requests are rounded to thousandths.
    spec = {
        "containers": [{"name": "c", "image": "i"}],
        "volumes": [{"name": "v", "emptyDir": {"sizeLimit": form}}],
    }
    path, body = (
        "/api/v1/namespaces/default/podtemplates",
        {"metadata": {"name": "q"}, "template": {"spec": spec}},
    )
    try:
        stored = api.request("POST", path, params={"dryRun": "All"}, json=body).json()
    except ApiError:
        with pytest.raises(QuantityError):
            parse_quantity(form)
    else:
        canonical = stored["template"]["spec"]["volumes"][0]["emptyDir"]["sizeLimit"]
        assert parse_quantity(form) == parse_quantity(canonical)
