"""The pure parts of a preview: user data, addresses and what two guests cannot share."""

import base64
import gzip

import pytest

from pulumi_salt_host.plan.unknowns import UNKNOWN
from pulumi_salt_host.protocol.user_data import as_content
from pulumi_salt_provider.errors import InvalidInputs
from pulumi_salt_provider.fleet.claims import Claims, Holder, claims_of
from pulumi_salt_provider.resources.guests import addresses
from pulumi_salt_provider.resources.guests.user_data import problem_with
from pulumi_salt_provider.transport.choice import make_adapter

MIME = 'Content-Type: multipart/mixed; boundary="B"\n\n--B\nContent-Type: text/cloud-config\n\n{}\n--B--\n'


def encoded(text, pack=lambda content: content):
    return base64.encodebytes(pack(text.encode())).decode()


@pytest.mark.parametrize("form", [str, encoded, lambda text: encoded(text, gzip.compress)])
@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("#cloud-config\npackages: [nginx]\n", None),
        ("#cloud-config\n", None),
        ("#!/bin/sh\n\t: [", None),
        ("#cloud-config-archive\n- a\n", None),
        ("## template: jinja\n#cloud-config\na: {{ v1.region }} [", None),
        (MIME.format("a: 1"), None),
        (MIME.format("a: b: c"), "line 1: it is not YAML (mapping values are not allowed here)"),
        ("#cloud-config\nusers:\n\t- ann\n", "line 3: YAML takes no tab there"),
        ("\n#Cloud-Config\na: [\n", "it is not YAML"),
        ("#cloud-config\npassword: *hunter2\n", "line 2: it is not YAML (found undefined alias …)"),
        ("#cloud-config\npassword: !hunter2 x\n", "for the tag …)"),
        ("#cloud-config\npackages:nginx\n", "maps keys to values"),
        ("#cloud-config\na: " + "[" * 5000, "too many levels"),
        ("# cloud-config\na: 1\n", 'write its first line as "#cloud-config"'),
    ],
    ids=lambda value: str(value)[:30],
)
def test_user_data_is_judged_alike_in_each_form(form, text, problem):
    found = problem_with(form(text))
    assert problem in found if problem else found is None
    assert "hunter" not in str(found)


def test_gzip_that_is_cut_short_or_huge_is_refused():
    assert "cut short" in problem_with(encoded("#cloud-config\na: 1", lambda content: gzip.compress(content)[:-9]))
    assert "more than 16 MiB" in problem_with(encoded("#" * 17 * 1024**2, gzip.compress))


@pytest.mark.parametrize("text", ["", "data", "aGVsbG8=", "#cloud-config\n", "ü"])
def test_other_user_data_stays_as_it_is(text):
    assert as_content(text) == text.encode()


def test_a_tab_in_the_host_settings_file_is_named(tmp_path):
    (file := tmp_path / "settings.yaml").write_text("libvirt:\n\turi: hunter2\n")
    with pytest.raises(InvalidInputs, match=r"line 2: YAML takes no tab there; indent with spaces$"):
        make_adapter({}, {"SALT_HOST_SETTINGS": str(file)})


@pytest.mark.parametrize(
    ("nic", "problem"),
    [
        ({"ipv4": "192.0.2.10/24", "ipv4Gateway": "192.0.2.1"}, None),
        ({"ipv4": "192.0.2.10/32", "ipv4Gateway": "198.51.100.1"}, None),
        ({"ipv4": "192.0.2.0/31"}, None),
        ({"ipv6": "2001:db8::10/64", "ipv6Gateway": "fe80::1"}, None),
        ({"ipv6": "2001:db8::10/64", "ipv6Gateway": "2001:db9::1"}, "outside the subnet"),
        ({"ipv4": "192.0.2.10/24", "ipv4Gateway": "192.0.2.10"}, "own address"),
        ({"ipv4": "192.0.2.255/24"}, "first or last"),
    ],
)
def test_an_address_that_cannot_work(nic, problem):
    assert [problem in found for found in (*addresses.problems(nic), *addresses.doubts(nic))] == [True] * bool(problem)


V4, BOTH = {"ipv4": "192.0.2.10/24"}, {"ipv4": "192.0.2.10/24", "ipv6": "2001:db8::10/64"}


@pytest.mark.parametrize(
    ("nics", "before", "foreseen"),
    [
        ([BOTH], None, ["192.0.2.10", "2001:db8::10"]),
        ([V4, {}], None, ["192.0.2.10", UNKNOWN]),
        ([{}, V4], None, [UNKNOWN]),
        ([V4 | {"ipv6": "dhcp"}], None, ["192.0.2.10", UNKNOWN]),
        ([{"ipv4": UNKNOWN}], None, [UNKNOWN]),
        ([V4], {"nics": [V4], "ipAddresses": ["192.0.2.10", "192.0.2.99"]}, ["192.0.2.10", "192.0.2.99"]),
        # As the first release stored a stopped guest.
        ([V4], {"nics": [V4], "ipAddresses": []}, ["192.0.2.10"]),
        ([V4], {"nics": [BOTH], "ipAddresses": ["192.0.2.10", "2001:db8::10"]}, ["192.0.2.10"]),
    ],
)
def test_the_addresses_that_a_preview_knows(nics, before, foreseen):
    assert addresses.foreseen(nics, before) == foreseen


@pytest.mark.parametrize(
    ("first", "second", "host", "is_up", "is_new", "verdicts"),
    [
        ({"bridge": "br0"}, {"bridge": "br0"}, "kvm1", True, True, [True]),
        ({"network": "default"}, {"bridge": "virbr0"}, "kvm1", True, True, [True]),
        ({"bridge": "br0"}, {"bridge": "br0"}, "kvm1", False, True, [False]),
        ({"bridge": "br0"}, {"bridge": "br0"}, "kvm1", True, False, []),
        ({"bridge": "br0"}, {"bridge": "br0", "vlan": 7}, "kvm1", True, True, []),
        ({"bridge": "br0"}, {"bridge": "br1"}, "kvm1", True, True, []),
        ({"bridge": "br0"}, {"bridge": "br0"}, "kvm2", True, True, [False]),
        ({"network": "default"}, {"network": "default"}, "kvm2", True, True, []),
    ],
)
def test_one_address_is_an_error_a_warning_or_nothing(first, second, host, is_up, is_new, verdicts):
    claims, (one, other) = Claims(), (claims_of({"nics": [V4 | nic]}, "VirtualMachine") for nic in (first, second))
    for _ in ("it", "its replacement"):
        assert claims.enter("a", Holder("a", "kvm1", True), one) == []
    found = claims.enter("b", Holder("b", host, is_up, other if is_new else frozenset()), other)
    assert [is_sure for is_sure, _ in found] == verdicts
