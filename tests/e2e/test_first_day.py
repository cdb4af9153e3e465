"""The manual's own commands, on a fleet that has never seen the provider."""

import hashlib
import shutil
import subprocess
from pathlib import Path

import pytest

from lab import checkout, containers, master
from pulumi_salt_host import __version__
from support.engine import Failed, Managed
from support.first_day import PASSWORD, follow, minions_are_back
from support.hypervisor import wait_until
from support.manual import example
from support.master import api_settings, command, on_host, recorded_events, salt, salt_run, wait_for_minions
from support.servers import ssh_key, web_server
from support.shell import shell

pytestmark = pytest.mark.own_lab(LAB_INSTALL="no")


@pytest.mark.soak
def test_from_the_manual_to_a_debian_guest_that_grows(new_stack, hypervisors, tmp_path):
    before, shadow, restart = example("topics/setup.md", "2. On the master").partition(
        "usermod --append --groups shadow salt"
    )
    follow(before + restart, tmp_path)
    login = {"SALTAPI_EAUTH": "pam", "SALTAPI_USER": "deploy", "SALTAPI_PASS": PASSWORD}
    code, said = command("doctor", **login)
    assert (code, "refused the login" in said, shadow in said) == (1, True, True), said
    follow(shadow + restart, tmp_path)
    wait_until(minions_are_back)
    said = follow(example("topics/setup.md", "3. On your own machine"), tmp_path)
    assert said.count(f"installed {__version__}") == 4, said

    image = Path(shutil.copy(checkout.DEBIAN_CLOUD_IMAGE, tmp_path))
    (tmp_path / "SHA512SUMS").write_text(f"{hashlib.sha512(image.read_bytes()).hexdigest()}  {image.name}\n")
    address, stack = f"{containers.SUBNET}.20", new_stack("api")
    stack.environment |= login

    def inside(script):
        options = ["-oBatchMode=yes", "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null", "-F/dev/null"]
        ssh = ["ssh", *options, "-oConnectTimeout=20", "-i", tmp_path / "key", f"debian@{address}", script]
        return subprocess.run(ssh, capture_output=True, text=True).stdout.strip()

    def size():
        return tuple(map(int, inside("nproc; free --mebi | awk '/Mem/ {print $2}'").split()))

    with web_server(tmp_path) as server:
        stack.declare(
            "VirtualMachine",
            "web",
            host="kvm1",
            vcpus=1,
            memory="768MiB",
            cpu_model="qemu64",
            image=f"{server.url}/{image.name}",
            image_checksum=f"{server.url}/SHA512SUMS",
            nics=[{"bridge": containers.BRIDGE, "ipv4": f"{address}/32", "ipv4_gateway": f"{containers.SUBNET}.1"}],
            ssh_keys=[ssh_key(tmp_path / "key")],
            wait_for_ip=True,
        )
        stack.up()
    assert stack.state()["web"]["outputs"]["ipAddresses"] == [address]
    boot_id = wait_until(lambda: inside("cat /proc/sys/kernel/random/boot_id"), 600)
    assert inside("uname -r; command -v qemu-ga").endswith("-cloud-amd64")
    cpus, memory = size()

    stack.change("web", vcpus=2, memory="1280MiB")
    stack.environment["SALTAPI_USER"] = "ci"
    assert [text.partition(":")[0] for _, text in stack.preview().lines] == ["LIVE"]
    stack.environment["SALTAPI_USER"] = "deploy"
    stack.up()
    wait_until(lambda: size() == (cpus + 1, memory + 512))
    assert inside("cat /proc/sys/kernel/random/boot_id") == boot_id
    stack.refresh("--expect-no-changes")
    stack.destroy()
    assert (hypervisors["kvm1"].guests(), hypervisors["kvm1"].files()) == ({}, set())


@pytest.mark.full
def test_install_through_a_master_that_cannot_write_its_file_root(lab, managed):
    with pytest.raises(Failed, match=r"the master: pulumi_host.read is missing.*pulumi-salt install"):
        managed({"masterConfig": master.CONFIG}).preview()
    with recorded_events() as events:
        code, said = command("install")
    assert (code, said.count("as a Salt extension"), said.count("without the file server")) == (0, 3, 1), said
    assert (events.jobs_for("mail1"), list(Path("/srv/salt").iterdir())) == (["file.find"], [])

    # As a highstate does.
    salt("kvm1", "saltutil.sync_all")
    vm = managed()
    vm.up()
    code, said = command("doctor")
    assert (code, "`salt-run saltutil.sync_all` would remove" in said) == (0, True), said
    vm.destroy()


@pytest.mark.full
def test_an_older_extension_is_replaced_and_root_takes_over_without_locking_the_runner_out(lab, managed):
    assert command("install", "kvm1")[0] == 0
    packages = on_host(lab, "kvm1", "site-packages/upper")
    (about,) = packages.glob("*.dist-info")
    seen_by_minion = Path(f"/proc/{lab.hosts['kvm1']['minion_pid']}/root{checkout.TOOLS}/salt/3008/lib")
    (folder,) = seen_by_minion.glob("*/site-packages")
    for path in (folder / "pulumi_salt_host/__init__.py", folder / "pulumi_salt_host/loaders/modules/pulumi_host.py"):
        path.write_text(path.read_text().replace("DIGEST = '", "DIGEST = 'old").replace("digest = '", "digest = 'old"))
    (metadata := folder / about.name / "METADATA").write_text(metadata.read_text().rstrip() + "0\n")
    with lab.stopped("kvm1", "salt-minion"):
        pass
    wait_for_minions("kvm1")
    assert "FAIL  package" in command("doctor", "kvm1")[1]
    assert command("install", "kvm1")[0] == command("doctor", "kvm1")[0] == 0

    # As the first release left it, when root ran it.
    state = Path("/etc/salt/pki/master/pulumi-salt")
    shell(f"chown --recursive root: {state}", "/")
    assert command("doctor", "kvm1")[0] == 1
    code, said = command("install", "--master-config", master.CONFIG)
    assert code == 0, said
    Managed("Flavor", {"vcpus": 1, "memory": "1GiB"}, {"masterConfig": master.CONFIG}).up()
    assert {path.owner() for path in (state, *state.iterdir())} == {master.USER}
    salt_run("saltutil.sync_all")
    Managed("Flavor", {"vcpus": 1, "memory": "1GiB"}, api_settings()).up()
    code, said = command("doctor")
    assert (code, "would remove" in said) == (0, False), said
