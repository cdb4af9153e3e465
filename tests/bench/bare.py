"""The libvirt calls that a create needs, with nothing around them."""

import re
import shutil
import uuid
from pathlib import Path

VOLUME = "<volume><name>{}</name><capacity>{}</capacity><target><format type='{}'/>{}</target>{}</volume>"
BACKING = "<backingStore><path>{}</path><format type='qcow2'/></backingStore>"
VALIDATE = 1


def as_template(machine):
    """The XML of a machine that the provider made, without what makes it that one."""
    xml = machine.domain.XMLDesc().replace(machine.disks()["root"], "ROOT").replace(machine.seed_path(), "SEED")
    return re.sub(r"<name>.*</name>|<mac .*/>", "", xml).replace(f"<uuid>{machine.id}</uuid>", "NAME")


def define(hypervisor, xml, flags=0):
    name = uuid.uuid4()
    return hypervisor.connection.defineXMLFlags(xml.replace("NAME", f"<name>{name}</name><uuid>{name}</uuid>"), flags)


def create(hypervisor, template, image, count):
    pool = hypervisor.connection.storagePoolLookupByName("default")
    backing = BACKING.format(shutil.copy(image, hypervisor.pool_path))
    for number in range(count):
        root = pool.createXML(VOLUME.format(f"{number}.qcow2", 2**26, "qcow2", "<compat>1.1</compat>", backing))
        seed = pool.createXML(VOLUME.format(f"{number}.iso", 0, "raw", "", ""))
        Path(seed.path()).write_bytes(bytes(2**16))
        define(hypervisor, template.replace("ROOT", root.path()).replace("SEED", seed.path()), VALIDATE).setAutostart(1)


def copies(hypervisor, machine, count):
    """The id, root disk and seed of each."""
    template, made = as_template(machine), []
    for number in range(count):
        root, seed = (f"{hypervisor.pool_path}/copy{number}.{kind}" for kind in ("qcow2", "iso"))
        # Its header is all that anything reads.
        Path(root).write_bytes(Path(machine.disks()["root"]).read_bytes()[:1024])
        Path(seed).write_bytes(bytes(1024))
        made.append((define(hypervisor, template.replace("ROOT", root).replace("SEED", seed)).UUIDString(), root, seed))
    return made
