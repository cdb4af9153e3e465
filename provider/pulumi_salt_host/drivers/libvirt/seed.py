"""A machine's cloud-init CD or Ignition config, which is ours to keep right whatever has happened to it."""

import os
from contextlib import suppress

from pulumi_salt_host.drivers.libvirt import template
from pulumi_salt_host.drivers.libvirt.definition import Definition
from pulumi_salt_host.drivers.libvirt.domain import Domain
from pulumi_salt_host.drivers.libvirt.storage import Storage
from pulumi_salt_host.drivers.libvirt.view import has_seed, nics_of
from pulumi_salt_host.guests.cloudinit.seed import seed_image
from pulumi_salt_host.guests.enrolment import files_in_etc
from pulumi_salt_host.guests.ignition import ignition_config
from pulumi_salt_host.guests.records import Origin, Record, Volume
from pulumi_salt_host.protocol.properties import GuestProperties


def _holds(path: str, content: bytes) -> bool:
    with suppress(PermissionError), open(path, "rb") as file:
        return file.read(len(content)) == content
    return False


def seed_inputs(config: Definition, record: Record) -> tuple[GuestProperties, Origin, dict[str, str]]:
    """All that its content follows from."""
    guest: GuestProperties = {**record["properties"], "name": config.name, "nics": nics_of(config, record)}
    return guest, record["origin"], files_in_etc(record)


def write_seed(path: str, config: Definition, record: Record, storage: Storage) -> None:
    guest, origin, files = seed_inputs(config, record)
    if "seededFormat" in origin:
        content = ignition_config(guest, origin["seededUserData"])
    else:
        content = seed_image(guest, origin["instance"], origin["seededUserData"], files)
    if _holds(path, content):
        return
    # A write leaves the end of a longer file. QEMU has read Ignition's at its start.
    if "seededFormat" in origin and storage.head(path):
        storage.delete(path)
        storage.make(path, "raw", 0)
    storage.write(path, [content])


def mend_seed(seed: Volume, domain: Domain, record: Record, storage: Storage) -> None:
    path, config = seed["path"], domain.config()
    if not storage.exists(path):
        storage.require_reach(path, seed.get("mount"))
        storage.make_again(path)
    write_seed(path, config, record, storage)
    if not has_seed(path, config, record, storage):
        with domain.editing() as config:
            attach_seed(path, config, record, storage)


def attach_seed(path: str, config: Definition, record: Record, storage: Storage) -> None:
    """A drive with another medium is its owner's. A rebuild may have changed the format."""
    drives = [drive for drive in config.drives if drive.element.get("device") == "cdrom"]
    # Two of these would leave cloud-init to choose.
    moved = [drive for drive in drives if os.path.basename(storage.path_of(drive)) == os.path.basename(path)]
    if "seededFormat" in record["origin"]:
        for drive in moved:
            config.devices.remove(drive.element)
        template.set_ignition_file(config, path)
        return
    if template.ignition_file(config) == path:
        template.set_ignition_file(config, None)
    for drive in moved + template.ejected_seeds(config):
        template.set_source(drive.element, "file", template.seed_source(path), "raw")
        return
    template.add_seed_drive(config, path)
