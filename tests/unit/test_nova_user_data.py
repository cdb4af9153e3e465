"""What a server gets as user data, read by Debian's own cloud-init."""

import base64
import gzip
import random

import pytest

from pulumi_salt_host.drivers.nova.rebuilding import expect_new_key, given_user_data
from pulumi_salt_host.drivers.nova.user_data import encoded, printed_key
from pulumi_salt_host.guests.records import new_record
from pulumi_salt_host.protocol.concealing import digest_of
from pulumi_salt_host.protocol.errors import HostError
from pulumi_salt_host.protocol.keys import is_same_key, new_key_pair
from support.cloud_init import taken_apart

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl ann: #1 {x}"
CONFIG = "#cloud-config\nssh_authorized_keys: [own]\nruncmd: [echo ü 🙂]\n"
MIME = (
    'Content-Type: multipart/mixed; boundary="B"\nMIME-Version: 1.0\n\n--B\n'
    "Content-Type: text/cloud-config; charset=utf-8\nContent-Transfer-Encoding: base64\n\n"
    f"{base64.b64encode(CONFIG.encode()).decode()}\n--B--\n"
)


def record_with(**properties):
    record = new_record("id", "nova")
    record["properties"] = properties
    expect_new_key(record, ["192.0.2.1"])
    return record


@pytest.mark.parametrize("given", [CONFIG, MIME, base64.b64encode(gzip.compress(CONFIG.encode())).decode()], ids=len)
def test_ssh_keys_are_added_to_the_programs_own_config(given):
    _, config = taken_apart(encoded(given, record_with(sshKeys=[KEY])))
    assert config == {"ssh_authorized_keys": ["own", KEY], "runcmd": ["echo ü 🙂"]}


def test_a_script_stays_a_script_and_no_private_key_is_there():
    parts, _ = taken_apart(encoded("#!/bin/sh\necho ü\n", record_with(minion={"id": "web"})))
    assert parts["text/x-shellscript"] == ["#!/bin/sh\necho ü\n"]
    (hook,) = parts["text/cloud-boothook"]
    written = [line.split()[-1] for line in hook.splitlines() if "base64 -d" in line]
    assert written == [">/etc/salt/minion.d/pulumi-salt.conf", ">/etc/salt/pulumi-salt-start"]


def test_user_data_alone_is_sent_as_it_is_and_too_much_is_refused():
    assert base64.b64decode(encoded(CONFIG, record_with())) == CONFIG.encode()
    noise = "#" + base64.b85encode(random.Random(1).randbytes(39_300)).decode()
    with pytest.raises(HostError, match="userData: with sshKeys and minion it is over"):
        encoded(noise + noise[::-1], record_with(sshKeys=[KEY]))


def test_only_a_whole_key_with_the_token_counts():
    public = new_key_pair(2048)[1]
    line = f"pulumi-salt minion key t0 {''.join(public.splitlines()[1:-1])}."
    assert is_same_key(printed_key(f"[ 1.5] {line}\r\n{line[:99]}[ 2.1] eth0 up\n{line[99:]}", "t0"), public)
    assert (printed_key(line, "t1"), printed_key(line[:-9] + ".", "t0")) == (None, None)


def test_a_rebuild_drops_no_user_data_that_it_does_not_know():
    record = record_with(sshKeys=[KEY])
    record["origin"] = {"instance": "a", "declared": {}}
    assert (given_user_data(record, {}), given_user_data(record_with(), {})) == ("", None)
    record["origin"]["declared"]["userData"] = digest_of("a", "key")
    with pytest.raises(HostError, match="userData: the rebuild must rewrite"):
        given_user_data(record, {})
