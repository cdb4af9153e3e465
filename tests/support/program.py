"""A Pulumi program that declares, through the generated SDK, what `resources.json` beside it lists."""

import json
from pathlib import Path

import pulumi
import pulumi_salt as salt

declared = {}


def resolve(value):
    if isinstance(value, list):
        return [resolve(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "$secret" in value:
        return pulumi.Output.secret(value["$secret"])
    if "$ref" in value:
        name, *path = value["$ref"].split(".")
        found = declared[name]
        for part in path:
            found = found[int(part)] if part.isdigit() else getattr(found, part)
        return found
    return {key: resolve(item) for key, item in value.items()}


for name, resource in json.loads(Path("resources.json").read_text()).items():
    kind, inputs, options = resource["type"], resolve(resource["inputs"]), resolve(resource["options"])
    if kind.startswith("get_"):
        pulumi.export(name, vars(getattr(salt, kind)(**inputs)))
        continue
    if "custom_timeouts" in options:
        options["custom_timeouts"] = pulumi.CustomTimeouts(**options["custom_timeouts"])
    if "aliases" in options:
        options["aliases"] = [pulumi.Alias(name=old) for old in options["aliases"]]
    declared[name] = getattr(salt, kind)(name, **inputs, opts=pulumi.ResourceOptions(**options))
