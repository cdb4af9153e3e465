"""What a change to an ESXi host's settings interrupts, and which changes are refused. Pure."""

import ipaddress
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pulumi_salt_host.drivers.esxi.host.differences import NETWORKS, TWINS, Paths, dotted, option_text, within
from pulumi_salt_host.drivers.esxi.host.messages import HostStep, Settings
from pulumi_salt_host.protocol.merging import at, merged
from pulumi_salt_host.protocol.words import nearest, quoted

API_RULESET = "vSphereClient"
_API_SERVICES = ("hostd", "rhttpproxy", "envoy")
_CUTS_OFF = "the change could lock the provider out of the host"
_BY_HAND = "take the change back, or make it at the host's console"
_READ_ONLY = "under which the host's API refuses every change"
_TYPE_CURES = {"boolean": "true or false", "integer": "a whole number", "number": "a number"}


@dataclass(frozen=True)
class OptionLimits:
    is_read_only: bool = False
    bounds: tuple[float, float] | None = None
    choices: Sequence[str] = ()


@dataclass(frozen=True)
class Preconditions:
    """What a plan depends on beyond the settings."""

    user: str = "root"
    address: str | None = None
    """Ours, as the host sees it."""
    knows_password: bool = False
    """The endpoint has the wanted root password."""
    lockdown_exceptions: Sequence[str] = ()
    has_free_licence: bool = False
    wants_free_licence: bool = False
    running: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The port groups of each running virtual machine."""
    interfaces: Mapping[str, str] = field(default_factory=dict)
    """The port group of each VMkernel interface."""
    management: Sequence[str] = ()
    """The interfaces that carry management traffic."""
    physical_nics: Sequence[str] = ()
    option_types: Mapping[str, str] = field(default_factory=dict)
    option_limits: Mapping[str, OptionLimits] = field(default_factory=dict)
    option_names: Sequence[str] = ()
    system_owned: Paths = ()


def needs_maintenance(step: HostStep) -> bool:
    path = step["path"]
    loses_uplinks = path[0] == "virtualSwitches" and path[2:] == ["uplinks"] and {*step["before"]} - {*step["after"]}
    return path[0] == "vsan" or bool(loses_uplinks)


def _admits(allowed: Sequence[str], address: str | None) -> bool:
    if not allowed or address is None:
        return not allowed
    return any(ipaddress.ip_address(address) in ipaddress.ip_network(network, strict=False) for network in allowed)


@dataclass(frozen=True)
class Judge:
    live: Settings
    wanted: Settings
    steps: Sequence[HostStep]
    around: Preconditions
    held: Paths = ()
    is_restoring: bool = False

    def weighed(self) -> list[HostStep]:
        return [self._weigh(step) for step in self.steps]

    def refusals(self) -> list[tuple[str, str]]:
        if self.steps and self.around.has_free_licence and not self._changes("licenseKey"):
            return [("host", f"it has the free licence, {_READ_ONLY}; give a paid one as licenseKey")]
        found = [(dotted(step["path"]), reason) for step in self.steps if (reason := self._refusal(step))]
        return [*self._contradictions(), *found]

    def _changes(self, name: str) -> bool:
        return any(step["path"][0] == name for step in self.steps)

    def _after(self, name: str) -> Settings:
        removed = [step["path"][1] for step in self.steps if step["path"][0] == name and step["after"] is None]
        entries = merged(self.live.get(name, {}), self.wanted.get(name, {}))
        return {key: entry for key, entry in entries.items() if key not in removed}

    def _groups(self, path: Sequence[str]) -> list[str]:
        """The port groups that a change to this switch or port group reaches."""
        groups = self.live.get("portGroups", {})
        if path[0] == "portGroups":
            return [path[1]] if path[1] in groups else []
        return [name for name, group in groups.items() if group["virtualSwitch"] == path[1]]

    def _users(self, path: Sequence[str]) -> list[str]:
        groups = set(self._groups(path))
        return sorted(name for name, used in self.around.running.items() if groups.intersection(used))

    def _interfaces(self, path: Sequence[str]) -> list[str]:
        return sorted(name for name, group in self.around.interfaces.items() if group in self._groups(path))

    def _weigh(self, step: HostStep) -> HostStep:
        path = step["path"]
        if needs_maintenance(step) and not (self.live.get("maintenanceMode") or self.wanted.get("maintenanceMode")):
            return {**step, "reason": "the host is in maintenance mode meanwhile"}
        if path[0] in NETWORKS and path[2:] in (["vlan"], ["mtu"]):
            if users := self._users(path):
                return {**step, "impact": "REBOOT", "reason": f"it interrupts the network of {quoted(users)}"}
            # Datastores on the network are reached through these.
            if (interfaces := self._interfaces(path)) and self.around.running:
                reason = f"it interrupts {quoted(interfaces)}, which running virtual machines may depend on"
                return {**step, "impact": "REBOOT", "reason": reason}
        if path[0] == "dns" and path[1] != "dhcp" and at(self.live, ("dns", "dhcp")):
            return {**step, "reason": "DNS settings no longer come from DHCP"}
        return step

    def _contradictions(self) -> Iterator[tuple[str, str]]:
        for path, twin in TWINS.items():
            one, other = at(self.wanted, path), at(self.wanted, twin)
            if None not in (one, other) and other not in (one, str(one).lower()):
                yield dotted(path), f"{dotted(twin)} is the same setting, and says otherwise; remove one of them"
        if at(self.wanted, ("dns", "dhcp")) and len(self.wanted["dns"]) > 1 and not self.is_restoring:
            yield "dns.dhcp", "DHCP would overwrite the rest of dns; remove one or the other"

    def _refusal(self, step: HostStep) -> str | None:
        name = step["path"][0]
        if name not in self.live and name != "rootPassword":
            return "this host does not offer this setting; remove it"
        if step["path"] in self.around.system_owned:
            return (
                "the host sets that by itself, as the ruleset's service needs it, and lets no user change it; remove it"
            )
        if name in NETWORKS:
            refusal = self._network(step)
        elif name in ("services", "firewallRulesets"):
            refusal = self._service_or_ruleset(step)
        elif name == "advancedSettings":
            refusal = self._option(step["path"][1], step["after"])
        else:
            refusal = self._access(step) or self._interface(step)
        enters = needs_maintenance(step) or (name == "maintenanceMode" and step["after"])
        if not refusal and enters and self.around.running:
            running = quoted(sorted(self.around.running))
            return (
                "the host cannot enter maintenance mode for this change while virtual machines run; "
                f"stop {running} first"
            )
        return refusal

    def _network(self, step: HostStep) -> str | None:
        path = step["path"]
        if carried := [name for name in self._interfaces(path) if name in self.around.management]:
            return f"it carries the management interface {carried[0]}, so {_CUTS_OFF}; {_BY_HAND}"
        return self._port_group(step) if path[0] == "portGroups" else self._switch(step)

    def _port_group(self, step: HostStep) -> str | None:
        path = step["path"]
        is_unplugged = step["after"] is None or path[2:] == ["virtualSwitch"]
        if is_unplugged and (users := self._users(path) + self._interfaces(path)):
            return f"the port group cannot leave its switch while it is in use; stop or move {quoted(users)} first"
        if step["after"] is None:
            return None
        switch, switches = self._after("portGroups")[path[1]].get("virtualSwitch"), self._after("virtualSwitches")
        if switch is None:
            groups = self.live["portGroups"]
            return f"the host has no such port group; give virtualSwitch to make it. {nearest(path[1], groups)[:-1]}"
        if switch not in switches and not any(within(("virtualSwitches", switch), held) for held in self.held):
            return f'there is no switch "{switch}"; add it to virtualSwitches. {nearest(switch, switches)[:-1]}'
        return None

    def _switch(self, step: HostStep) -> str | None:
        name, switches = step["path"][1], self._after("virtualSwitches")
        if step["after"] is None:
            left = [key for key, group in self._after("portGroups").items() if group.get("virtualSwitch") == name]
            if left and ["portGroups"] not in self.held:
                return (
                    f"the switch would be removed with {quoted(left)} still on it; "
                    "remove those first, or keep the switch"
                )
            return None
        for uplink in switches[name].get("uplinks", ()) if step["path"][2:] != ["mtu"] else ():
            if uplink not in self.around.physical_nics:
                return f'the host has no physical NIC "{uplink}". {nearest(uplink, self.around.physical_nics)[:-1]}'
            for other, switch in switches.items():
                if other != name and uplink in switch.get("uplinks", ()):
                    return f'"{uplink}" is an uplink of "{other}"; take it from there, or give another'
        return None

    def _service_or_ruleset(self, step: HostStep) -> str | None:
        (name, key, leaf), after = step["path"], step["after"]
        if name == "services" and key in _API_SERVICES and after in (False, "OFF"):
            return f"this service serves the host's API, so {_CUTS_OFF}; take the change back"
        if key not in self.live[name]:
            kind = "service" if name == "services" else "ruleset"
            return f"the host has no such {kind}. {nearest(key, self.live[name])[:-1]}"
        if (name, key) != ("firewallRulesets", API_RULESET):
            return None
        if leaf == "enabled":
            return (
                None
                if after
                else f"the host's API is reached through this ruleset, so {_CUTS_OFF}; take the change back"
            )
        if _admits(after, self.around.address):
            return None
        if self.around.address is None:
            return f"the host does not tell which address the minion connects from, so {_CUTS_OFF}; {_BY_HAND}"
        return f"the minion connects from {self.around.address}, so {_CUTS_OFF}; add that address to the list"

    def _option(self, key: str, value: str) -> str | None:
        if key not in self.live["advancedSettings"]:
            return f"the host has no such option. {nearest(key, self.around.option_names)[:-1]}"
        option_type, limits = self.around.option_types[key], self.around.option_limits.get(key, OptionLimits())
        if limits.is_read_only:
            return "this option is read-only; remove it"
        if option_text(value, option_type) is None:
            return f"give {_TYPE_CURES[option_type]}"
        if limits.bounds and option_type != "string" and not limits.bounds[0] <= float(value) <= limits.bounds[1]:
            return f"give a number from {limits.bounds[0]} to {limits.bounds[1]}"
        return f"give one of {quoted(limits.choices)}" if limits.choices and value not in limits.choices else None

    def _access(self, step: HostStep) -> str | None:
        name, user = step["path"][0], self.around.user
        if name == "lockdownMode" and step["after"] != "DISABLED" and user not in self.around.lockdown_exceptions:
            return (
                f'the endpoint logs in as "{user}", so {_CUTS_OFF}; '
                "make that user one of the host's exception users first"
            )
        if name == "rootPassword" and user == "root" and not self.around.knows_password:
            return (
                f"the endpoint logs in as root and does not know this password, so {_CUTS_OFF}; "
                "first give it to the endpoint as next_password, in the pillar or hostSettings"
            )
        if name == "licenseKey" and self.around.wants_free_licence and not self.is_restoring:
            return f"it is a free licence, {_READ_ONLY}; {_BY_HAND}"
        return None

    def _interface(self, step: HostStep) -> str | None:
        path, after = step["path"], step["after"]
        if path in (["vmotion", "device"], ["coreDump", "hostVnic"]) and after not in self.around.interfaces:
            return f'the host has no VMkernel interface "{after}". {nearest(after, self.around.interfaces)[:-1]}'
        if path[0] == "coreDump" and after and "dumpIp" not in self._after("coreDump"):
            return "the host knows no core dump collector; give dumpIp"
        if path == ["dns", "hostname"] and (not after or "." in after):
            return "give a name without dots, and the rest as domain"
        return None
