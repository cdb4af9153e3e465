"""Images of root file systems, which lie on the minion."""

import os
from pathlib import Path

from pulumi_salt_host.core.files import make_folder
from pulumi_salt_host.core.programs import run
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.lxc import etc, folders
from pulumi_salt_host.drivers.lxc.container import Container
from pulumi_salt_host.drivers.lxc.host import LxcHost
from pulumi_salt_host.drivers.lxc.owners import IdMap
from pulumi_salt_host.drivers.lxc.root import Root
from pulumi_salt_host.guests.clone_identity import IDENTITY_FILES
from pulumi_salt_host.guests.driver import Driver, Guest
from pulumi_salt_host.guests.image_store import ImageStore
from pulumi_salt_host.guests.kept_images import KeptImages
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.storage.formats import DiskImage, in_mib
from pulumi_salt_host.storage.image_reading import ARCHIVES, PROBED_ARCHIVES

# Debian's sshd makes no host keys by itself, and checks for them in an ExecStartPre of its own.
_NEW_HOST_KEYS = ["[Service]", "ExecStartPre=", "ExecStartPre=/usr/bin/ssh-keygen -A", "ExecStartPre=/usr/sbin/sshd -t"]


class RootImages(ImageStore):
    def __init__(self, driver: Driver, task: Task) -> None:
        super().__init__(driver, task, ARCHIVES, PROBED_ARCHIVES)
        self._host = LxcHost(driver.context)

    def check_guest(self, guest: Guest, is_as_it_will_be: bool) -> None:
        Root.required(self._container(guest).config(), "fromGuest")
        if is_as_it_will_be:
            self._require_stopped(guest)

    def copy_root(self, guest: Guest, path: str) -> DiskImage:
        self._require_stopped(guest)
        config, workspace = self._container(guest).config(), self._host.workspace(guest.record["id"])
        make_folder(workspace.parent)
        tree = make_folder(workspace) / "image"
        try:
            folders.remove(tree)
            with Root.required(config, "fromGuest").mounted(workspace) as own:
                folders.copy(own, tree, self.task, "copying its root")
            self._require_stopped(guest)
            IdMap.of(config).reversed().shift(tree)
            _forget_identity(tree)
            Path(path).touch(0o600)
            left_out = [f"--exclude=./{pattern}" for pattern in IDENTITY_FILES]
            options = ("--numeric-owner", "--xattrs", "--xattrs-include=*", "--sparse", "--gzip", "--anchored")
            create = ("tar", "--create", *options, *left_out, "--file", path, "-C", str(tree), ".")
            run(*create, task=self.task, status="packing its root")
        finally:
            folders.remove(tree)
        return DiskImage("tar", in_mib(os.path.getsize(path)))

    def _container(self, guest: Guest) -> Container:
        return self._host.containers()[guest.record["id"]]

    def _require_stopped(self, guest: Guest) -> None:
        if guest.power_state() != "STOPPED":
            cure = "Set its powerState to STOPPED"
            raise HostError(Code.REFUSED, f"fromGuest: that container runs, so its copy could be torn. {cure}")


def _forget_identity(tree: Path) -> None:
    """What must stay as a file. The rest is left out of the archive."""
    names = etc.names_in(tree, "ssh") or []
    if any(name.startswith("ssh_host_") for name in names) and etc.names_in(tree, "systemd/system") is not None:
        etc.write(tree, "systemd/system/ssh.service.d/pulumi-salt.conf", _NEW_HOST_KEYS, ("",), 0o644)
    if etc.remove(tree, "machine-id"):
        etc.write(tree, "machine-id", [], ("",), 0o444)
    for name in ("salt/minion", *(f"salt/minion.d/{name}" for name in etc.names_in(tree, "salt/minion.d") or [])):
        if any(line.startswith("id:") for line in etc.read(tree, name)):
            etc.write(tree, name, [], ("id:",))


def handler(driver: Driver, task: Task) -> KeptImages:
    return KeptImages(RootImages(driver, task))
