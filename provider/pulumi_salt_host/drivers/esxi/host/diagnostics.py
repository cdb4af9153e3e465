"""Logs and core dumps."""

from typing import Any

from pulumi_salt_host.drivers.esxi.host import options, services
from pulumi_salt_host.drivers.esxi.host.differences import SYSLOG_OPTIONS
from pulumi_salt_host.drivers.esxi.host.esxcli import esxcli
from pulumi_salt_host.drivers.esxi.host.managers import Managers
from pulumi_salt_host.drivers.esxi.host.messages import Settings
from pulumi_salt_host.drivers.esxi.host.network import FIRST_INTERFACE

_COLLECTOR_PORT = 6500


def read_syslog(managers: Managers, declared: Settings) -> Settings:
    found = options.values(managers, SYSLOG_OPTIONS.values())
    syslog = {name: found[key] for name, key in SYSLOG_OPTIONS.items() if key in found}
    if ruleset := services.read_rulesets(managers, None).get("syslog"):
        syslog["firewall"] = ruleset["enabled"]
    # Only on demand, since esxcli needs more rights than reading does.
    if "defaultTimeout" in declared:
        config = esxcli(managers.session, "system syslog config get")
        syslog["defaultTimeout"] = int(config["DefaultNetworkRetryTimeout"])
    return syslog


def write_syslog(managers: Managers, changes: Settings, live: Settings) -> None:
    if "firewall" in changes:
        services.write_rulesets(managers, {"syslog": {"enabled": changes["firewall"]}}, {})
    texts = {key: options.as_text(changes[name]) for name, key in SYSLOG_OPTIONS.items() if name in changes}
    options.write_options(managers, texts, {})
    if "defaultTimeout" in changes:
        esxcli(managers.session, "system syslog config set", defaulttimeout=changes["defaultTimeout"])
    esxcli(managers.session, "system syslog reload")


def read_core_dump(managers: Managers, declared: Any) -> Settings:
    fields = esxcli(managers.session, "system coredump network get")
    collector = {
        "dumpIp": fields.get("NetworkServerIP"),
        "hostVnic": fields.get("HostVNic"),
        "dumpPort": int(fields.get("NetworkServerPort") or 0),
    }
    return {"enabled": fields["Enabled"] == "true"} | {name: value for name, value in collector.items() if value}


def write_core_dump(managers: Managers, changes: Settings, live: Settings) -> None:
    dump = {"hostVnic": FIRST_INTERFACE, "dumpPort": _COLLECTOR_PORT} | live | changes
    # esxcli takes a collector only whole, and never together with the switch.
    if changes.keys() - {"enabled"}:
        collector = {"interfacename": dump["hostVnic"], "serverip": dump["dumpIp"], "serverport": dump["dumpPort"]}
        esxcli(managers.session, "system coredump network set", **collector)
    esxcli(managers.session, "system coredump network set", enable=dump["enabled"])
