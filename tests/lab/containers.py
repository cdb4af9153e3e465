"""A host's LXC, with the template `busybox` and the bridge `lxcbr0`."""

import subprocess
from pathlib import Path

from lab import linux
from lab.host import Host

BRIDGE = "lxcbr0"
SUBNET = "10.0.3"
DEFAULTS = f"""\
lxc.net.0.type = veth
lxc.net.0.link = {BRIDGE}
lxc.net.0.flags = up
lxc.net.0.hwaddr = 00:16:3e:xx:xx:xx
lxc.apparmor.profile = unconfined
lxc.cgroup.relative = 1
"""
TEMPLATE = Path("/usr/share/lxc/templates/lxc-busybox")
# As it comes, the template's DHCP client drops a static address, and holds up init until it has a lease.
DHCP_CLIENT = "\n/bin/ip -4 address show eth0 | grep -q inet || /bin/udhcpc -T 1 >/dev/null 2>&1 &\n"


def describe(host: Host) -> dict[str, str]:
    """The host's entries in the lab's JSON file."""
    return {"lxc_path": str(host.folder / "lxc")}


def start_network() -> None:
    """Once for all hosts, which share the lab's network."""
    if Path("/sys/class/net", BRIDGE).exists():
        return
    for command in (
        f"link add {BRIDGE} type bridge",
        f"address add {SUBNET}.1/24 dev {BRIDGE}",
        f"link set {BRIDGE} up",
    ):
        subprocess.run(["ip", *command.split()], check=True)
    dhcp = [f"--dhcp-range={SUBNET}.100,{SUBNET}.254", "--dhcp-option=3", "--no-ping", "--leasefile-ro"]
    alone = ["--conf-file=/dev/null", "--pid-file=", "--port=0", "--bind-interfaces", f"--interface={BRIDGE}"]
    subprocess.run(["dnsmasq", *alone, *dhcp], check=True)


def start(host: Host) -> None:
    """The calling process must have moved into the host."""
    # The same path everywhere, since LXC finds a running container by it.
    path = Path(describe(host)["lxc_path"])
    path.mkdir()
    host.write("/etc/lxc/lxc.conf", f"lxc.lxcpath = {path}\n")
    host.write("/etc/lxc/default.conf", DEFAULTS)
    for database in ("/etc/subuid", "/etc/subgid"):
        host.write(database, "root:1000000:65536\n")
    template = host.folder / TEMPLATE.name
    template.write_text(TEMPLATE.read_text().replace("\n/bin/udhcpc\n", DHCP_CLIENT))
    template.chmod(0o755)
    linux.bind(template, TEMPLATE)
