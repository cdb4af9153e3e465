"""A host's libvirt, with a network and a pool called `default`."""

import struct
import subprocess
import time
from contextlib import closing
from pathlib import Path

import libvirt

from lab import linux
from lab.host import Host
from lab.services import Service

# The lab has no security module, and libvirt must keep out of the cgroups.
QEMU_SETTINGS = """\
security_driver = "none"
cgroup_controllers = []
namespaces = []
"""
# Such a host also does without virtlogd.
AS_ROOT = """\
stdio_handler = "file"
user = "root"
group = "root"
dynamic_ownership = 0
remember_owner = 0
"""

# Forwarding is "open" because every other mode needs a firewall. `no-ping` saves 3 s on each lease.
NETWORK = """\
<network xmlns:dnsmasq="http://libvirt.org/schemas/network/dnsmasq/1.0">
  <name>default</name>
  <forward mode="open"/>
  <bridge name="virbr{number}" stp="off" delay="0"/>
  <ip address="{subnet}.1" prefix="24">
    <dhcp><range start="{subnet}.2" end="{subnet}.254"/></dhcp>
  </ip>
  <dnsmasq:options><dnsmasq:option value="no-ping"/></dnsmasq:options>
</network>
"""

# The type and the seconds of glibc's `struct utmp`.
UTMP_RECORD = "h338xi40x"
BOOT_TIME = 2

POOL = '<pool type="dir"><name>default</name><target><path>{path}</path></target></pool>'


def describe(host: Host) -> dict[str, str]:
    """The host's entries in the lab's JSON file."""
    return {"libvirt_uri": _uri(host), "pool_path": str(_pool_path(host))}


def make_pool(host: Host) -> None:
    """As a file system of its own, which a test can fill. Before the host has its own mounts, so that all see it."""
    _pool_path(host).mkdir(parents=True)
    linux.mount("pool", _pool_path(host), "tmpfs", options="mode=755")


def start(host: Host, qemu_as_root: bool = False) -> None:
    """Starts libvirt. The calling process must have moved into the host."""
    _configure(host, qemu_as_root)
    if not qemu_as_root:
        # Debian's package brings it. Without it, `virsh migrate` fails on a host that has never started a machine.
        Path("/var/log/libvirt/qemu").mkdir(parents=True, exist_ok=True)
        logger = Service(["virtlogd"], Path("/var/log/virtlogd.log"), Path("/run/libvirt/virtlogd-sock").exists)
        host.start_service("virtlogd", logger)
    # libvirt would print each refused connection while the daemon starts.
    libvirt.registerErrorHandler(lambda *_: None, None)
    daemon = Service(["libvirtd"], Path("/var/log/libvirtd.log"), lambda: _answers(host))
    host.start_service("libvirtd", daemon)

    _pool_path(host).mkdir(exist_ok=True)
    network = NETWORK.format(number=host.number, subnet=f"192.168.{122 + host.number}")
    with closing(libvirt.open(_uri(host))) as connection:
        for default in (
            connection.networkDefineXML(network),
            connection.storagePoolDefineXML(POOL.format(path=_pool_path(host))),
        ):
            default.setAutostart(True)
            default.create()


def _configure(host: Host, qemu_as_root: bool) -> None:
    host.write("/etc/libvirt/qemu.conf", QEMU_SETTINGS + (AS_ROOT if qemu_as_root else ""))
    # Without its own UUID each host would take the machine's, and libvirt would refuse to migrate.
    host.write(
        "/etc/libvirt/libvirtd.conf", f'auth_unix_rw = "none"\nauth_unix_ro = "none"\nhost_uuid = "{host.machine_id}"\n'
    )
    # Real hosts boot at different times, so libvirt distrusts the owner that another host has noted on a shared disk.
    Path("/run/utmp").write_bytes(struct.pack(UTMP_RECORD, BOOT_TIME, int(time.time()) - 3600 * (host.number + 1)))
    # Debian's libvirt looks these up even when QEMU runs as root.
    host.add_user("libvirt-qemu", "--uid=64055")
    subprocess.run(["groupadd", "--force", "--system", "kvm"], check=True)


def _answers(host: Host) -> bool:
    try:
        with closing(libvirt.open(_uri(host))) as connection:
            # A new daemon finds its guests and their agents again in the background; this waits for that.
            for guest in connection.listAllDomains(libvirt.VIR_CONNECT_LIST_DOMAINS_ACTIVE):
                guest.memoryStats()
    except libvirt.libvirtError:
        return False
    return True


def _uri(host: Host) -> str:
    return f"qemu+unix:///system?socket={host.folder}/run/libvirt/libvirt-sock"


def _pool_path(host: Host) -> Path:
    return host.folder / "pool"
