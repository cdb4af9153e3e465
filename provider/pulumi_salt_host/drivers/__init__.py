"""Each driver's rules. The code that acts is imported only where it runs, since it needs its client."""

from pulumi_salt_host.drivers.esxi import declaration as esxi_rules
from pulumi_salt_host.drivers.libvirt import declaration as libvirt_rules
from pulumi_salt_host.drivers.lxc import declaration as lxc_rules
from pulumi_salt_host.drivers.nova import declaration as nova_rules
from pulumi_salt_host.plan.rules import Limits, Rules

_MODULES = {"libvirt": libvirt_rules, "lxc": lxc_rules, "esxi": esxi_rules, "nova": nova_rules}
RULES: dict[str, Rules] = {name: module.RULES for name, module in _MODULES.items()}
LIMITS: dict[str, Limits] = {name: module.limits for name, module in _MODULES.items()}
# A request names the driver that a plain minion has for its kind of guest. An endpoint answers with its own.
FAMILY = {"libvirt": "libvirt", "lxc": "lxc", "esxi": "libvirt", "nova": "libvirt"}
FAMILIES = tuple(dict.fromkeys(FAMILY.values()))
# Several minions may reach one host of these, and each of them sees the same guests.
REMOTE = ("esxi", "nova")
# Nova leaves out the servers of a cell that is down.
LISTS_MAY_OMIT = ("nova",)
