"""A real Open vSwitch, which all hosts of the lab share as they share its network."""

import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lab.errors import LabError
from lab.services import Service

BRIDGE = "ovsbr0"
RUN = Path("/run/openvswitch")
SCHEMA = "/usr/share/openvswitch/vswitch.ovsschema"


class OpenVswitch:
    bridge = BRIDGE

    def vsctl(self, *arguments):
        done = subprocess.run(["ovs-vsctl", "--timeout=30", *map(str, arguments)], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def add_bridge(self, name):
        """It forwards in user space, which needs no module in the kernel."""
        self.vsctl("add-br", name, "--", "set", "Bridge", name, "datapath_type=netdev")
        subprocess.run(["ip", "link", "set", name, "up"], check=True)

    def ports(self, bridge=BRIDGE):
        """Their VLAN tags by name, with None for a port that has none."""
        tags = {port: self.vsctl("get", "Port", port, "tag") for port in self.vsctl("list-ports", bridge).split()}
        return {port: None if tag == "[]" else int(tag) for port, tag in tags.items()}


@contextmanager
def running_open_vswitch(lab):
    """With the bridge `ovsbr0`, which has no address and no DHCP server."""
    if not shutil.which("ovs-vswitchd"):
        raise LabError("Open vSwitch is missing; run 'make tools'")
    switch, folder = OpenVswitch(), lab.folder / "open-vswitch"
    with ExitStack() as undo:
        folder.mkdir()
        undo.callback(shutil.rmtree, folder)
        for host in (lab.folder / "hosts").iterdir():
            (link := host / RUN.relative_to("/")).symlink_to(folder)
            undo.callback(link.unlink)
        subprocess.run(["ovsdb-tool", "create", folder / "conf.db", SCHEMA], check=True)

        def start(program, *arguments, ready_with):
            service = Service([program, *arguments], folder / f"{program}.log", lambda: any(folder.glob(ready_with)))
            undo.callback(service.stop)
            service.start()

        start("ovsdb-server", str(folder / "conf.db"), f"--remote=punix:{RUN}/db.sock", ready_with="db.sock")
        # Guests leave checksums to their NICs. Without this setting, user space passes their packets on unfinished.
        switch.vsctl("--no-wait", "init", "--", "set", "Open_vSwitch", ".", "other_config:userspace-tso-enable=true")
        start("ovs-vswitchd", "--pidfile", ready_with="ovs-vswitchd.*.ctl")
        # Or the bridges' devices would outlive the daemon.
        undo.callback(subprocess.run, ["ovs-appctl", "exit", "--cleanup"], capture_output=True)
        switch.add_bridge(BRIDGE)
        yield switch
