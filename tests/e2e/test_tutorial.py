"""The tutorial's commands, in one shell and in their order.

The lab has libvirt already, serves its own build of Debian, and has one network, so SSH needs no jump.
"""

import hashlib
import os
import re
import shutil
from pathlib import Path

import pytest

from lab import checkout, master
from support.first_day import PASSWORD, follow, minions_are_back
from support.hypervisor import wait_until
from support.manual import MANUAL, blocks, example
from support.servers import web_server
from support.shell import shell
from support.stack import without_master

PUBLISHED = "https://cloud.debian.org/images/cloud/bookworm/latest"


@pytest.mark.full
@pytest.mark.own_lab("embedded", LAB_INSTALL="no")
def test_from_nothing_to_a_login_with_embedded_salt_and_through_a_master(lab, local, kvm1, tmp_path):
    follow(example("topics/setup.md", "2. On the master"), tmp_path)
    wait_until(minions_are_back)
    image = shutil.copy(checkout.DEBIAN_CLOUD_IMAGE, tmp_path / "debian-12-genericcloud-amd64.qcow2")
    (tmp_path / "SHA512SUMS").write_text(f"{hashlib.sha512(image.read_bytes()).hexdigest()}  {image.name}\n")
    shell(f"git clone -q -c safe.directory='*' {checkout.ROOT} checkout", tmp_path)
    environment = {name: value for name, value in without_master().items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    environment |= {
        "PATH": f"{Path(lab.pulumi['newest']).parent}:{Path(os.path.realpath(shutil.which('python'))).parent}:/usr/bin",
        "HOME": str(tmp_path),
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(checkout.TOOLS / "wheelhouse"),
        "PULUMI_SKIP_CONFIRMATIONS": "true",
        "SALTAPI_CA_BUNDLE": master.CERTIFICATE,
    }
    # SSH goes by the user's entry in /etc/passwd, and would write to the real home. It must not read the passwords.
    known_hosts = tmp_path / "known_hosts"
    prelude = f"""exec < <(yes {PASSWORD})
    ssh() {{ command ssh -n -F /dev/null -o UserKnownHostsFile={known_hosts} "$@"; }}
    ssh-keygen() {{ [[ $1 != -R ]] || set -- "$@" -f {known_hosts}; command ssh-keygen "$@"; }}
    """
    packages, *steps = blocks((MANUAL / "tutorial.md").read_text(), "sh")
    assert packages.startswith("apt-get install")

    with web_server(tmp_path) as server:
        script = "".join(steps).replace(PUBLISHED, server.url).replace("salt.example.com", "127.0.0.1")
        said = shell(prelude + script.replace("-J kvm1 ", ""), tmp_path / "checkout", environment)
    print(said)
    assert len({*re.findall(r"^web-[0-9a-f]{7}$", said, re.MULTILINE)}) == 2
    assert ("LIVE: vcpus 1 → 2" in said, "REBOOT: vcpus 2 → 1" in said, "kvm1: installed" in said) == (True,) * 3
    assert [host.guests() for host in (local, kvm1)] == [{}, {}]
