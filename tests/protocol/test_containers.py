import shutil
import subprocess
from pathlib import Path

import pytest

from support.engine import Failed, Managed
from support.hypervisor import wait_until


def test_limits_change_live_and_survive_a_restart(running):
    box, inside = running(vcpus=2, memory="128MiB", cpuShares=512, cpuset="0")
    pid = inside.pid()
    assert inside.limits() == (2, 128)
    assert box.up(vcpus=1, memory="100MB", cpuShares=300, cpuset="1, 0").impact == "LIVE"
    assert inside.pid() == pid
    for _ in range(2):
        assert inside.limits() == (1, 96)
        assert inside.cgroup_file("cpuset.cpus").read_text() == "0-1\n"
        assert (inside.cgroup_file("cpu.shares") or inside.cgroup_file("cpu.weight")).read_text() in ("300\n", "29\n")
        assert box.settled()
        box.up(powerState="STOPPED")
        box.up(powerState="RUNNING")
    with pytest.raises(Failed, match="cpuset: the host has the CPUs"):
        box.up(cpuset="4000")


def test_memory_is_not_lowered_below_what_is_in_use(running, lxc):
    box, inside = running(memory="128MiB")
    lxc.command("attach", inside.name, "--", "/bin/dd", "if=/dev/zero", "of=/dev/shm/held", "bs=1M", "count=64")
    pid = inside.pid()
    with pytest.raises(Failed, match=r"memory: it uses 6\dMiB.*could kill"):
        box.up(memory="32MiB", vcpus=2)
    assert (inside.pid(), inside.limits()) == (pid, (1, 128))


def test_a_limit_that_was_changed_by_hand_is_found_and_mended(running, lxc):
    box, inside = running()
    (inside.cgroup_file("memory.max") or inside.cgroup_file("memory.limit_in_bytes")).write_text(str(2**28))
    assert box.refresh()
    assert box.up().text == "LIVE: memory 256MiB → 64MiB: refused on the host if it uses more by then"
    config = inside.config()
    (inside.folder / "config").write_text(config.replace(str(2**26), "1G"))
    assert box.refresh()
    assert box.up().impact == "LIVE"
    assert (inside.config(), inside.limits()) == (config, (1, 64))


@pytest.mark.full
def test_nics_get_their_macs_and_addresses_and_none_means_none(running):
    static = {"bridge": "lxcbr0", "mac": "00:16:3e:00:00:01", "ipv4": "10.0.3.7/24", "ipv4Gateway": "10.0.3.1"}
    static |= {"ipv6": "2001:db8::7/64", "ipv6Gateway": "2001:db8::1"}
    box, inside = running(waitForIp=True, dns={"servers": ["192.0.2.53"]})
    assert f"inet {box.outputs['ipAddresses'][0]}/" in inside.run("ip address")
    assert inside.run("hostname; cat /etc/resolv.conf") == f"{inside.name}\nnameserver 192.0.2.53"

    assert box.up(nics=[static]).impact == "REBOOT"
    assert (box.outputs["ipAddresses"], box.outputs["macAddresses"]) == (["10.0.3.7", "2001:db8::7"], [static["mac"]])
    seen = inside.run("ip address; ip route; ip -6 route")
    assert all(text in seen for text in (static["mac"], "default via 10.0.3.1", "default via 2001:db8::1"))
    assert box.up(dns={"searchDomains": ["example.com"]}).impact == "LIVE"
    assert inside.run("cat /etc/resolv.conf") == "nameserver 192.0.2.53\nsearch example.com"
    assert box.settled()

    box.up(nics=[], waitForIp=None)
    assert inside.run("ls /sys/class/net") == "lo"
    assert box.settled()


def test_a_link_in_its_etc_is_not_followed_onto_the_host(running, tmp_path):
    box, inside = running()
    (tmp_path / "resolv.conf").write_text("the host's")
    inside.run(f"ln -sf {tmp_path}/resolv.conf /etc/resolv.conf")
    box.up(powerState="STOPPED", dns={"servers": ["192.0.2.1"]})
    shutil.rmtree(inside.folder / "rootfs/etc")
    (inside.folder / "rootfs/etc").symlink_to(tmp_path)
    with pytest.raises(Failed, match=r"cannot write its /etc/"):
        box.up(dns={"servers": ["192.0.2.2"]})
    assert (tmp_path / "resolv.conf").read_text() == "the host's"


@pytest.mark.full
def test_mounts_change_with_a_reboot_and_outlive_the_container(running, lxc, tmp_path):
    data = tmp_path / "my data #1"
    data.mkdir()
    box, inside = running(mounts=[{"source": str(data), "target": "/srv/a b"}], lxcConfig=["lxc.environment=A=$(b) c"])
    inside.run("echo kept >'/srv/a b/file'")
    assert "A=$(b) c" in inside.run("cat /proc/1/environ")
    told = box.up(mounts=[{"source": f"{data}/", "target": "mnt", "readOnly": True}], lxcConfig=[])
    assert (told.impact, told.replaces) == ("REBOOT", False)
    assert inside.run("echo lost >/mnt/file; cat /mnt/file") == "kept"
    assert box.settled()

    # A mount that was made on the host is under its root even when it is stopped.
    subprocess.run(["mount", "--bind", data, inside.folder / "rootfs/root"], check=True)
    try:
        with pytest.raises(Failed, match=r"something is mounted on .*rootfs/root"):
            box.destroy()
    finally:
        subprocess.run(["umount", inside.folder / "rootfs/root"], check=True)
    assert inside.power_state() == "RUNNING"
    box.destroy()
    assert (lxc.files(), (data / "file").read_text()) == (set(), "kept\n")


def test_settings_that_cannot_work_are_refused_or_undone(running):
    box, inside = running()
    pid, config = inside.pid(), inside.config()
    for change, message in (
        ({"lxcConfig": ["lxc.nonsense = 1"]}, "lxcConfig: LXC refuses it"),
        ({"mounts": [{"source": "/srv/none", "target": "/mnt"}]}, "mounts: the host has no /srv/none"),
        ({"rootDiskSize": "1GiB"}, "only the backingStore LOOP has a size"),
    ):
        with pytest.raises(Failed, match=message):
            box.fork().up(**change)
        assert inside.pid() == pid
    with pytest.raises(Failed, match=r"did not come back.*old settings"):
        box.up(lxcConfig=["lxc.hook.pre-start = /bin/false"])
    assert (inside.power_state(), inside.config()) == ("RUNNING", config)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"template": None}, "template: a new container needs a root"),
        ({"template": "busybx"}, 'template: the host has no template "busybx". The nearest: "busybox"'),
        ({"cloneFrom": "base"}, "cloneFrom: give it or template, not both"),
        ({"rootDiskSize": "1GiB"}, "rootDiskSize: only the backingStore LOOP"),
        ({"storagePool": "default"}, "storagePool: a container has no pool"),
        ({"userData": "x"}, "userData: there is no such property"),
        ({"name": "a b"}, "name: give up to 63 letters"),
        ({"nics": [{"network": "defualt"}]}, 'nics: the host has no network "defualt"'),
        ({"lxcConfig": ["lxc.a = 1\nlxc.b = 2"]}, r"lxcConfig\[0\]: give one line"),
        ({"lxcConfig": ["lxc.cgroup2.memory.max = 1"]}, "follows from memory"),
        ({"mounts": [{"source": "/a", "target": "../b"}]}, r"mounts\[0\].target: give a path below the root"),
        ({"host": "none@local"}, 'no "none" under pulumi:endpoints'),
    ],
)
def test_bad_input_fails_the_preview(container, inputs, message):
    with pytest.raises(Failed, match=message):
        container(**inputs).preview()


def test_a_loop_root_is_enforced_and_grown_and_a_folder_only_warns(running, container):
    assert "rootDiskSize is not enforced" in container(flavor="m1.tiny").preview().text
    box, inside = running(backingStore="loop", rootDiskSize="32MiB")
    fill = "rm -f /fill; dd if=/dev/zero of=/fill bs=1M count=40 2>/dev/null && echo fits"
    inside.run("echo kept >/marker")
    assert inside.run(fill) == ""
    assert box.up(rootDiskSize="96MiB", vcpus=2).impact == "REBOOT"
    assert (inside.run(fill), inside.run("cat /marker")) == ("fits", "kept")
    assert box.settled()


@pytest.mark.parametrize(
    ("store", "unprivileged"),
    [("DIR", False), *(pytest.param(*case, marks=pytest.mark.full) for case in [("LOOP", True), ("OVERLAY", False)])],
)
def test_a_clone_is_renamed_restored_exported_and_rebuilt(running, lxc, snapshot_of, tmp_path, store, unprivileged):
    base, original = running(name="base", unprivileged=store != "OVERLAY")
    original.run("echo base >/marker; cp /bin/busybox /tool; chown 5 /tool; chmod 4755 /tool")
    clone = {"template": None, "cloneFrom": "base", "backingStore": store, "unprivileged": unprivileged, "name": "old"}
    with pytest.raises(Failed, match='cloneFrom: "base" runs'):
        running(**clone)
    base.up(powerState="STOPPED")
    box, inside = running(**clone)
    assert inside.run("cat /marker; stat -c '%u %a' /tool; echo mine >/marker") == "base\n5 4755"
    assert Path(f"/proc/{inside.pid()}").stat().st_uid == (1000000 if unprivileged else 0)
    if store == "OVERLAY":
        with pytest.raises(Failed, match='from the container "old"'):
            base.destroy()

    pid, snapshot = inside.pid(), snapshot_of(box, description="one")
    assert (inside.pid(), inside.power_state(), snapshot.settled()) == (pid, "RUNNING", True)
    inside.run("echo later >/marker")
    assert box.up(name="new", restoreSnapshot="safe").impact == "WIPE"
    inside = lxc.container("new")
    assert (lxc.names(), inside.run("cat /marker /etc/hostname; hostname")) == ({"base", "new"}, "mine\nnew\nnew")
    assert "snap0" in lxc.command("snapshot", "--list", "new")
    assert box.settled()

    box.up(deletionPolicy="SNAPSHOT")
    told = box.destroy()
    (archive,) = lxc.path.glob("*.tar.gz")
    assert str(archive) in told.text
    assert (original.folder / "rootfs/marker").read_text() == "base\n"

    mounts = [{"source": str(tmp_path), "target": "/mnt"}]
    box, inside = running(mounts=mounts, imageUpdatePolicy="REBUILD")
    inside.run("touch /old")
    identity = box.id, box.outputs["macAddresses"]
    assert box.up(template=None, image=str(archive)).impact == "WIPE"
    assert inside.run("ls /old; cat /marker; stat -c %u /tool; ls -d /mnt/state") == "mine\n5\n/mnt/state"
    assert (box.id, box.outputs["macAddresses"], "SIGUSR1" in inside.config()) == (*identity, False)
    assert box.settled()
    box.up(image=None, template="busybox")
    assert (inside.run("cat /marker"), list((tmp_path / "state/archives").iterdir())) == ("", [])


def test_a_rebuild_from_what_is_no_root_changes_nothing(running, lxc, lab, tmp_path):
    box, inside = running(imageUpdatePolicy="REBUILD")
    pid = inside.pid()
    subprocess.run(["tar", "-cf", tmp_path / "other.tar", "-C", "/etc", "hostname"], check=True)
    for image, message in ((lab.image, "is no tar archive"), (str(tmp_path / "other.tar"), "has no /etc")):
        with pytest.raises(Failed, match=f"image: .*{message}"):
            box.up(template=None, image=image)
        assert (inside.pid(), lxc.files()) == (pid, {inside.name})


def test_profiles_and_another_path(container, settings, tmp_path):
    (tmp_path / "other").mkdir()
    settings["hostSettings"] |= {
        "endpoints": {"scratch": {"driver": "lxc", "path": str(tmp_path / "other")}},
        "lxc.container_profile": {
            "small": {"template": "busybox", "memory": 48, "cpushare": 100},
            "odd": {"vgname": "a"},
        },
        "lxc.network_profile": {
            name: {"eth0": {"link": "lxcbr0", "type": "veth", "flags": "up", "ipv4": f"10.0.3.{number}/24"}}
            for name, number in (("one", 11), ("two", 12))
        },
    }
    with pytest.raises(Failed, match="profile: its `vgname: a` is not supported"):
        container(profile="odd").up()
    box = container(host="scratch@local", template=None, memory=None, profile="small", networkProfile="one", name="web")
    box.up()
    try:
        assert (tmp_path / "other/web/rootfs/bin").is_dir()
        assert (box.outputs["memory"], box.outputs["cpuShares"], box.outputs["ipAddresses"]) == (
            "48MiB",
            100,
            ["10.0.3.11"],
        )
        macs = box.outputs["macAddresses"]
        assert box.up(networkProfile="two").impact == "REBOOT"
        assert (box.outputs["ipAddresses"], box.outputs["macAddresses"], box.settled()) == (["10.0.3.12"], macs, True)

        # As if its file system were not mounted.
        (tmp_path / "other").rename(tmp_path / "away")
        (tmp_path / "other").mkdir()
        with pytest.raises(Failed, match="nobody knows whether it exists"):
            box.fork().refresh()
        (tmp_path / "away").replace(tmp_path / "other")
    finally:
        box.destroy()


def test_a_container_made_by_hand_is_taken_over_as_it_is(lxc, settings):
    lxc.command("create", "-n", "legacy", "-t", "busybox")
    inside = lxc.container("legacy")
    with (inside.folder / "config").open("a") as config:
        config.write("# mine\nlxc.net.0.mtu=1400\nlxc.environment = A=1\n")
    lxc.command("start", "legacy")
    lines, entries = inside.config().splitlines(), set(inside.folder.iterdir())
    box = Managed("Container", {}, settings).adopt("local/legacy")
    assert not box.inputs.keys() & {"vcpus", "memory", "mounts"}
    assert box.settled()
    assert (inside.config().splitlines(), set(inside.folder.iterdir())) == (lines, entries)

    # It has no limit, which reads as the size of the host.
    assert (
        box.up(vcpus=box.outputs["vcpus"], memory="64MiB", template="busybox", mounts=[], autostart=True).impact
        == "LIVE"
    )
    assert (inside.limits(), inside.config().splitlines()[: len(lines)]) == ((box.outputs["vcpus"], 64), lines)
    assert box.settled()
    box.destroy()
    assert lxc.files() == set()


def test_a_container_with_a_broken_config_is_unknown_not_absent(container, lxc):
    box = container(name="web", powerState="STOPPED")
    box.up()
    config = lxc.path / "web/config"
    sound = config.read_text()
    for damage in (lambda: config.write_text(sound + "lxc.nonsense = 1\n"), config.unlink):
        damage()
        for call in (box.refresh, box.destroy):
            with pytest.raises(Failed, match=r"LXC cannot load .*web/config"):
                call()
    config.write_text(sound)
    assert box.settled()


def test_a_copy_is_a_stranger_and_a_restored_backup_is_not(container, lxc):
    box = container(name="web", powerState="STOPPED")
    box.up()
    lxc.command("copy", "-n", "web", "-N", "clone")
    subprocess.run(["cp", "-a", lxc.path / "web", lxc.path / ".backup"], check=True)
    shutil.rmtree(lxc.path / "web")
    assert box.fork().refresh()
    (lxc.path / ".backup").rename(lxc.path / "web")
    assert box.settled()
    box.destroy()
    assert lxc.names() == {"clone"}


def test_a_frozen_container_is_resized_and_deleted(running, lxc):
    box, inside = running(metadata={"a": "b"})
    wait_until(lambda: inside.run("pidof getty"))
    assert box.up(powerState="PAUSED").text == "REBOOT: powerState RUNNING → PAUSED: it is frozen"
    assert box.up(memory="128MiB", metadata={"c": "d"}).impact == "LIVE"
    assert (inside.power_state(), inside.limits(), box.settled()) == ("PAUSED", (1, 128), True)
    box.destroy()
    assert lxc.files() == set()


def test_a_snapshot_follows_its_guest_through_a_rename(container, lxc, snapshot_of):
    box = container(name="old", powerState="STOPPED")
    box.up()
    snapshot = snapshot_of(box, guest="old")
    box.up(name="new")
    assert not snapshot.up(guest="new").replaces
    assert snapshot.settled()


def test_name_servers_that_are_left_out_are_left_alone(running):
    box, inside = running()
    inside.run("printf 'nameserver 192.0.2.9\\noptions rotate\\n' >/etc/resolv.conf")
    box.up(dns={"searchDomains": ["example.com"]})
    assert inside.run("cat /etc/resolv.conf") == "nameserver 192.0.2.9\noptions rotate\nsearch example.com"


def test_a_size_that_ext4_cannot_fill_is_no_change(container):
    box = container(backingStore="LOOP", rootDiskSize="1025MiB", powerState="STOPPED")
    box.up()
    assert box.settled()


def test_an_import_gives_what_a_container_has_of_its_own(container, settings):
    own = {
        "cpuset": "0",
        "cpuShares": 100,
        "lxcConfig": ["lxc.tty.max = 1"],
        "backingStore": "LOOP",
        "unprivileged": True,
    }
    own["mounts"] = [{"source": "/srv", "target": "/srv", "readOnly": True}]
    container(name="web", powerState="STOPPED", **own).up()
    box = Managed("Container", {}, settings).adopt("web")
    assert box.inputs | own == box.inputs
    assert box.settled()
