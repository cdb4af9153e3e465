"""Debian in a container, whose system asks for DHCP unless it is told otherwise."""

import pytest

from lab import checkout
from pulumi_salt_host.guests.cloudinit.boot_hook import boot_hook
from support.hypervisor import wait_until
from support.shell import shell

pytestmark = pytest.mark.full

STATIC = {"bridge": "lxcbr0", "ipv4": "10.0.3.7/24", "ipv4Gateway": "10.0.3.1"}
IN_PLACE_OF_NETWORKD = "chroot . systemctl disable systemd-networkd; chroot . systemctl enable"
INTERFACES = "auto eth0\niface eth0 inet dhcp"
SYSTEMS = {
    "systemd-networkd": "",
    "NetworkManager": f"{IN_PLACE_OF_NETWORKD} NetworkManager",
    "networking": f"{IN_PLACE_OF_NETWORKD} networking; echo '{INTERFACES}' >etc/network/interfaces",
}


@pytest.fixture
def debian(running, tmp_path):
    def start(service, **inputs):
        (root := tmp_path / "root").mkdir()
        shell(f"tar xf {checkout.DEBIAN_CONTAINER}\n{SYSTEMS[service]}", root)
        shell("tar cf ../image.tar . && rm -r ../root", root)
        return running(template=None, image=str(tmp_path / "image.tar"), memory="512MiB", **inputs)

    return start


def addresses(inside):
    return [word for word in inside.run("ip -4 -brief address show eth0").split() if "/" in word]


def settled_in(inside, service):
    wait_until(lambda: inside.run("systemctl is-system-running") in ("running", "degraded"))
    assert inside.run(f"systemctl is-active {service}") == "active"
    online = {"systemd-networkd": "/lib/systemd/systemd-networkd-wait-online", "NetworkManager": "nm-online"}
    assert inside.run(f"{online.get(service, 'true')} >/dev/null && echo online") == "online"
    return inside


@pytest.mark.parametrize("service", SYSTEMS)
def test_a_static_address_holds_until_the_program_asks_for_dhcp(service, debian):
    box, inside = debian(service, nics=[STATIC])
    assert addresses(settled_in(inside, service)) == ["10.0.3.7/24"]
    box.refresh()
    assert (box.outputs["ipAddresses"], box.settled()) == (["10.0.3.7"], True)

    box.up(nics=[STATIC | {"ipv4": "10.0.3.8/32"}])
    assert addresses(settled_in(inside, service)) == ["10.0.3.8/32"]
    assert "default via 10.0.3.1" in inside.run("ip route")
    box.up(nics=[{"bridge": "lxcbr0", "ipv4": "dhcp"}])
    (leased,) = wait_until(lambda: addresses(settled_in(inside, service)))
    assert int(leased.removesuffix("/24").rpartition(".")[2]) >= 100


def test_a_machines_boot_hook_gives_network_manager_the_dns_that_cloud_init_left_out(debian):
    _, inside = debian("NetworkManager", nics=[{"bridge": "lxcbr0"}])
    profile = "nmcli connection add type ethernet ifname eth0 con-name 'cloud-init eth0'"
    settled_in(inside, "NetworkManager").run(f"{profile} && nmcli connection up 'cloud-init eth0'")
    dns = {"servers": ["192.0.2.53"], "searchDomains": ["example.com"]}
    for _ in range(2):
        inside.run(boot_hook({"nics": [{"mac": "52:54:00:00:00:01"}], "dns": dns}, {}))
    assert inside.run("nmcli -g ipv4.dns connection show 'cloud-init eth0'") == "192.0.2.53"
    wait_until(lambda: {"192.0.2.53", "example.com"} <= set(inside.run("cat /etc/resolv.conf").split()))
