"""A TPM, CDs and an Ignition config follow their machine to another host, where QEMU is not root."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from support.engine import Failed
from support.media import make_iso, mount_cd
from support.monitor import media_in_qemu
from support.tiers import tiered
from support.tpm import read_from_tpm, write_to_tpm

CONFIG = '{"ignition": {"version": "3.3.0"}}'


def tpm_folder(host, vm):
    return Path(host.pool_path).parent / "var/lib/libvirt/swtpm" / vm.id


@pytest.mark.full
def test_they_move_while_it_runs_and_while_it_is_stopped(managed, kvm1, kvm2, tmp_path):
    cdroms = [{"name": "tools", "image": make_iso(tmp_path, "TOOLS")}]
    vm = managed(
        powerState="RUNNING",
        tpm=True,
        cdroms=cdroms,
        userDataFormat="IGNITION",
        userData=CONFIG,
        domainXml=["<watchdog model='i6300esb'/>"],
    )
    vm.up()
    write_to_tpm(kvm1.machine(vm.id), "a key")
    boot_id = kvm1.machine(vm.id).boot_id()

    assert vm.up(host="kvm2").impact == "LIVE"
    machine = kvm2.machine(vm.id)
    assert (machine.boot_id(), read_from_tpm(machine), mount_cd(machine, "TOOLS")) == (boot_id, "a key", True)
    assert (media_in_qemu(machine)["tools"] in kvm2.files(), kvm1.files(), tpm_folder(kvm1, vm).exists()) == (
        True,
        set(),
        False,
    )
    assert vm.settled()

    vm.up(powerState="STOPPED")
    vm.up(host="kvm1", powerState="RUNNING")
    machine = kvm1.machine(vm.id)
    assert (read_from_tpm(machine), mount_cd(machine, "TOOLS"), vm.settled()) == ("a key", True, True)
    assert "ignition" in json.loads(machine.run("cat /sys/firmware/qemu_fw_cfg/by_name/opt/com.coreos/config/raw"))
    assert (kvm2.files(), tpm_folder(kvm2, vm).exists()) == (set(), False)

    os.unlink(cdroms[0]["image"])
    with pytest.raises(Failed, match="The new host fetches the same CD for itself"):
        vm.preview(host="kvm2")
    folder = tpm_folder(kvm1, vm)
    vm.destroy()
    assert (kvm1.files(), folder.exists()) == (set(), False)


@pytest.fixture
def used_tpm(managed, kvm1):
    """A stopped machine whose TPM has a state."""
    vm = managed(tpm=True, powerState="PAUSED", shutdownTimeout="0s", forceStop=True, nics=[])

    def make():
        vm.up()
        vm.up(powerState="STOPPED")
        return vm, (tpm_folder(kvm1, vm) / "tpm2/tpm2-00.permall").read_bytes()

    return make


@pytest.mark.parametrize("step", tiered(["begin_move", "receive_guest", "send_guest", "let_go"], full=["send_guest"]))
def test_a_move_that_is_cut_short_keeps_the_state_of_the_tpm(used_tpm, kvm1, kvm2, crash_after, step):
    vm, state = used_tpm()
    with crash_after(step):
        vm.up(host="kvm2")
    vm.up()
    assert ((tpm_folder(kvm2, vm) / "tpm2/tpm2-00.permall").read_bytes(), tpm_folder(kvm1, vm).exists()) == (
        state,
        False,
    )


@pytest.mark.full
def test_hosts_that_share_the_folder_of_their_tpms_keep_the_state(lab, used_tpm, kvm1, kvm2):
    shared = Path(tempfile.mkdtemp(dir=lab.folder))
    shared.chmod(0o711)
    folders = [Path(host.pool_path).parent / "var/lib/libvirt/swtpm" for host in (kvm1, kvm2)]
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
        folder.symlink_to(shared)
    try:
        vm, state = used_tpm()
        # The new host fails before it has looked at the TPM.
        os.rename(kvm2.pool_path, away := f"{kvm2.pool_path}.away")
        try:
            with pytest.raises(Failed, match="No such file"):
                vm.up(host="kvm2")
        finally:
            os.rename(away, kvm2.pool_path)
        vm.up(host="kvm2")
        assert ((shared / vm.id / "tpm2/tpm2-00.permall").read_bytes(), os.listdir(shared)) == (state, [vm.id])
    finally:
        for folder in folders:
            folder.unlink()
            folder.mkdir(0o711)
