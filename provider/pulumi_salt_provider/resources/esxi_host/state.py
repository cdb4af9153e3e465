"""An EsxiHost in the state: what goes from there to the host, and back."""

import json
import re
from collections.abc import Collection
from typing import Any

from pulumi_salt_host.drivers.esxi.host.differences import at, flatten, is_same, normalized, restorable, within
from pulumi_salt_host.drivers.esxi.host.messages import HostIntent, HostView, Memory, Settings
from pulumi_salt_host.protocol.merging import merged
from pulumi_salt_provider.framework.resource import FACTS, Stored
from pulumi_salt_provider.framework.values import Path, Values, as_paths, to_text, with_secrets
from pulumi_salt_provider.models.base import Mark
from pulumi_salt_provider.models.esxi_host import EsxiHost, EsxiHostOutputs
from pulumi_salt_provider.models.shapes import marked

STEERING = ("host", *marked(EsxiHost, Mark.SETTING))
_SECRET = frozenset((name,) for name in marked(EsxiHost, Mark.SECRET))
_PATH_PART = re.compile(r'\["((?:[^"\\]|\\.)*)"\]|([^.\[\]]+)')


def with_marked_secrets(values: Values) -> Values:
    return Values(values.plain, values.secret_paths | {path for path in _SECRET if path[0] in values.plain})


def declared(inputs: Values) -> Settings:
    return {name: value for name, value in inputs.typed(EsxiHost).items() if name not in STEERING}


def held_paths(news: Values, ignored: Collection[str]) -> list[list[str]]:
    paths = [[quoted or plain for quoted, plain in _PATH_PART.findall(path)] for path in ignored]
    return [*paths, *([name] for name in sorted(news.unknown))]


def known_settings(old: Stored) -> Settings:
    """A setting that was declared as it already was got no update, so only the inputs have it."""
    outputs = {name: value for name, value in old.outputs.public.items() if name not in STEERING}
    if old.facts["unfinished"]:
        return outputs
    return merged(normalized(declared(old.inputs), old.facts["optionTypes"]), outputs)


def memory_of(old: Stored) -> Memory:
    """With what was declared as it already was. The baseline of what is no longer declared is forgotten."""
    memory: Memory = json.loads(old.facts["memory"])
    if old.facts["unfinished"]:
        return memory
    wanted = declared(old.inputs)
    baseline = restorable(merged(wanted, memory["baseline"]), wanted)
    return {"baseline": baseline, "made": memory["made"]}


def intent_of(urn: str, news: Values, old: Stored | None = None, ignored: Collection[str] = ()) -> HostIntent:
    wanted = declared(news)
    if old and wanted.get("rootPassword") == known_settings(old).get("rootPassword"):
        wanted.pop("rootPassword", None)
    return {
        "wanted": wanted,
        "held": held_paths(news, ignored),
        "memory": memory_of(old) if old else {"baseline": {}, "made": []},
        "owner": old.facts["entry"] if old else urn,
        "secretPaths": [path for path in news.listed_secrets if path[0] in wanted and tuple(path) not in _SECRET],
    }


def outputs_of(view: HostView, memory: Memory, inputs: Values, before: Values, **facts: bool) -> Values:
    steering = {name: value for name, value in inputs.typed(EsxiHost).items() if name in STEERING}
    # As one text, or each name in it would be hidden in messages as a secret of its own.
    notes = {"memory": json.dumps(memory, sort_keys=True), "optionTypes": view["optionTypes"], **facts}
    plain = view["settings"] | steering | to_text(EsxiHostOutputs, view["hardware"]) | {FACTS: notes}
    outputs = with_marked_secrets(with_secrets(plain, inputs, before))
    secret = outputs.secret_paths | as_paths(view.get("secretPaths", [])) | {(FACTS, "memory")}
    return Values(outputs.plain, secret | ({(FACTS, "optionTypes")} if ("advancedSettings",) in secret else set()))


def live_inputs(inputs: Values, view: HostView) -> Values:
    """The declared settings as they are live, in the user's own spelling where that means the same."""
    live, wanted = view["settings"], flatten(normalized(declared(inputs), view["optionTypes"]))

    def respelt(given: Any, path: Path) -> Any:
        if path and not any(within(leaf, path) for leaf in wanted):
            return given
        if not isinstance(given, dict):
            return given if is_same(path, at(live, path), wanted[path]) else at(live, path)
        if path and at(live, path) is None:
            return None
        parts = {key: respelt(value, (*path, key)) for key, value in given.items()}
        return {key: value for key, value in parts.items() if value is not None}

    return Values(respelt(inputs.plain, ()), inputs.secret_paths)


def imported_inputs(host: str, view: HostView) -> Values:
    """Without what would fight the host in a program: a passing state, what DHCP gives, and a twin."""
    settings = {name: value for name, value in view["settings"].items() if name != "maintenanceMode"}
    if at(settings, ("dns", "dhcp")):
        settings["dns"] = {"dhcp": True}
    if "syslog" in settings:
        settings["syslog"] = {name: value for name, value in settings["syslog"].items() if name != "firewall"}
    return Values({"host": host, **settings}, as_paths(view.get("secretPaths", [])))
