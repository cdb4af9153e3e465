"""A host's plan as steps that the framework can tell and judge."""

import json
from collections.abc import Collection, Sequence

from pulumi_salt_host.drivers.esxi.host.differences import NETWORKS, dotted
from pulumi_salt_host.drivers.esxi.host.messages import HostStep
from pulumi_salt_host.plan.planner import Step, property_step
from pulumi_salt_host.plan.rules import Impact

_WITHOUT_VALUES = ("licenseKey", "rootPassword", "sshAuthorizedKeys")


def _change(step: HostStep, secret: Collection[str]) -> str:
    name, before, after = dotted(step["path"]), step["before"], step["after"]
    if after is None:
        return f"{name} is removed"
    if isinstance(after, dict):
        return f"{name} is added"
    if step["path"][0] in (*secret, *_WITHOUT_VALUES):
        return f"{name} changes"
    old, new = (json.dumps(value, ensure_ascii=False) for value in (before, after))
    return f"{name} is set to {new}" if before is None else f"{name} {old} → {new}"


def told(step: HostStep, secret: Collection[str]) -> Step:
    return property_step(step["path"][0], _change(step, secret), Impact[step["impact"]], step["reason"])


def worst_case(path: Sequence[str]) -> Step:
    impact, reason = Impact.LIVE, ""
    if path[0] == "host":
        impact, reason = Impact.REPLACE, "it may be another machine"
    elif path[0] in NETWORKS:
        impact, reason = Impact.REBOOT, "it may interrupt the network of running virtual machines"
    return property_step(path[0], f"{dotted(path)} is not known yet", impact, reason, unknown=True)
