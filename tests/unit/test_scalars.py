import random

import pytest

from pulumi_salt_host.protocol.words import format_size
from pulumi_salt_provider.models.scalars import parse_duration, parse_size
from pulumi_salt_provider.rpc.schema import package_schema


@pytest.mark.parametrize(
    ("text", "mib"),
    [("2GiB", 2048), ("2 g", 2048), ("2Gi", 2048), ("2GB", 1908), ("0.5GiB", 512), ("1KiB", 1), (" 1 TiB ", 2**20)],
)
def test_sizes(text, mib):
    assert parse_size(text) == mib


@pytest.mark.parametrize("text", [2048, "2048", "", "-1GiB", "1e3MiB", "GiB", "2 gigs", "٢GiB", True])
def test_what_is_no_size(text):
    with pytest.raises(ValueError, match="a number and a unit"):
        parse_size(text)


def test_a_size_survives_being_written():
    rng = random.Random(1)
    for size in (rng.randrange(1000) * 2 ** rng.randrange(21) for _ in range(1000)):
        assert parse_size(format_size(size)) == size


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("5m", 300), ("1h 30m", 5400), ("0.1s", 1), ("0s", 0)])
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


def test_every_property_in_the_schema_has_a_description():
    def properties(node):
        for key, value in node.items():
            if key in ("properties", "inputProperties", "variables"):
                yield from value.items()
            elif isinstance(value, dict):
                yield from properties(value)

    found = list(properties(package_schema()))
    assert len(found) > 100
    assert [name for name, declared in found if not declared.get("description")] == []
