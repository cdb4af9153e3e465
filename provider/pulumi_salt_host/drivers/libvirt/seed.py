"""A machine's cloud-init CD, which is ours to keep right whatever has happened to it."""

import os
from contextlib import suppress

from pulumi_salt_host.drivers.libvirt import template
from pulumi_salt_host.drivers.libvirt.definition import Definition
from pulumi_salt_host.drivers.libvirt.domain import Domain
from pulumi_salt_host.drivers.libvirt.storage import Storage
from pulumi_salt_host.drivers.libvirt.view import nics_of
from pulumi_salt_host.guests.cloudinit.seed import seed_image
from pulumi_salt_host.guests.enrolment import files_in_etc
from pulumi_salt_host.guests.records import Record, Volume
from pulumi_salt_host.protocol.properties import GuestProperties


def _holds(path: str, content: bytes) -> bool:
    with suppress(PermissionError), open(path, "rb") as file:
        return file.read(len(content)) == content
    return False


def write_seed(path: str, config: Definition, record: Record, storage: Storage) -> None:
    origin = record["origin"]
    guest: GuestProperties = {**record["properties"], "name": config.name, "nics": nics_of(config, record)}
    content = seed_image(guest, origin["instance"], origin["seededUserData"], files_in_etc(record))
    if not _holds(path, content):
        storage.write(path, [content])


def mend_seed(seed: Volume, domain: Domain, record: Record, storage: Storage) -> None:
    path, config = seed["path"], domain.config()
    if not storage.exists(path):
        storage.require_reach(path, seed.get("mount"))
        storage.make_again(path)
    write_seed(path, config, record, storage)
    if path not in map(storage.path_of, config.drives):
        with domain.editing() as config:
            _insert(path, config, storage)


def _insert(path: str, config: Definition, storage: Storage) -> None:
    """A drive with another medium is its owner's."""
    drives = [drive for drive in config.drives if drive.element.get("device") == "cdrom"]
    # Two of these would leave cloud-init to choose.
    moved = [drive for drive in drives if os.path.basename(storage.path_of(drive)) == os.path.basename(path)]
    empty = [drive for drive in drives if drive.bus == "scsi" and drive.element.find("source[@protocol]") is None]
    for drive in moved + [drive for drive in empty if not drive.has_local_source]:
        template.set_source(drive.element, "file", template.seed_source(path), "raw")
        return
    template.add_seed_drive(config, path)
