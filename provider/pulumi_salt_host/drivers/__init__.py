"""Each driver's rules. The code that acts is imported only where it runs, since it needs its client."""

from pulumi_salt_host.drivers.esxi import rules as esxi_rules
from pulumi_salt_host.drivers.libvirt import rules as libvirt_rules
from pulumi_salt_host.drivers.lxc import rules as lxc_rules
from pulumi_salt_host.plan.rules import Limits, Rules

RULES: dict[str, Rules] = {"libvirt": libvirt_rules.RULES, "lxc": lxc_rules.RULES, "esxi": esxi_rules.RULES}
LIMITS: dict[str, Limits] = {"libvirt": libvirt_rules.limits, "lxc": lxc_rules.limits, "esxi": esxi_rules.limits}
# A request names the driver that a plain minion has for its kind of guest. An endpoint answers with its own.
FAMILY = {"libvirt": "libvirt", "lxc": "lxc", "esxi": "libvirt"}
FAMILIES = tuple(dict.fromkeys(FAMILY.values()))
# Several minions may reach one host of these, and each of them sees the same guests.
REMOTE = ("esxi",)
