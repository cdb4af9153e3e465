"""Each driver's rules. The code that acts is imported only where it runs, since it needs its client."""

from pulumi_salt_host.drivers.libvirt import rules as libvirt_rules
from pulumi_salt_host.drivers.lxc import rules as lxc_rules
from pulumi_salt_host.plan.rules import Rules

RULES: dict[str, Rules] = {"libvirt": libvirt_rules.RULES, "lxc": lxc_rules.RULES}
