"""How each property is read and written."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pulumi_salt_host.drivers.esxi.host import access, diagnostics, network, options, services, vsan
from pulumi_salt_host.drivers.esxi.host.managers import Managers


@dataclass(frozen=True)
class Section:
    manager: str | None
    """A host without it does not offer the property."""
    reader: Callable[[Managers, Any], Any]
    """It is given what is declared."""
    write: Callable[[Managers, Any, Any], None]
    """It is given what differs, and what is live."""
    is_always_read: bool = False

    def read(self, managers: Managers, declared: Any) -> Any:
        return None if self.manager and managers[self.manager] is None else self.reader(managers, declared or {})


# In the order of writing. A service opens its own ruleset when it starts, so the firewall comes after it.
SECTIONS = {
    "licenseKey": Section(None, access.read_licence, access.write_licence),
    "virtualSwitches": Section("networkSystem", network.read_switches, network.write_switches, True),
    "portGroups": Section("networkSystem", network.read_port_groups, network.write_port_groups, True),
    "dns": Section("networkSystem", network.read_dns, network.write_dns, True),
    "advancedSettings": Section("advancedOption", options.read_options, options.write_options),
    "ntpServers": Section("dateTimeSystem", services.read_ntp_servers, services.write_ntp_servers, True),
    "sshAuthorizedKeys": Section(None, access.read_ssh_keys, access.write_ssh_keys),
    "services": Section("serviceSystem", services.read_services, services.write_services, True),
    "firewallRulesets": Section("firewallSystem", services.read_rulesets, services.write_rulesets, True),
    "syslog": Section("advancedOption", diagnostics.read_syslog, diagnostics.write_syslog),
    "coreDump": Section(None, diagnostics.read_core_dump, diagnostics.write_core_dump),
    "vmotion": Section("virtualNicManager", network.read_vmotion, network.write_vmotion),
    "vsan": Section("vsanSystem", vsan.read_vsan, vsan.write_vsan),
    "lockdownMode": Section("hostAccessManager", access.read_lockdown, access.write_lockdown, True),
}
