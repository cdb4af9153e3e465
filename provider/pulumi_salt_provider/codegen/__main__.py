"""Writes every generated file but the SDKs: `python -m pulumi_salt_provider.codegen EXAMPLES SDKGEN FOLDER`."""

import json
import sys
from pathlib import Path

from pulumi_salt_provider.codegen.commands import commands_page
from pulumi_salt_provider.codegen.examples import read_examples
from pulumi_salt_provider.codegen.host_types import host_types
from pulumi_salt_provider.codegen.impact_table import impact_table
from pulumi_salt_provider.codegen.reference import reference_pages
from pulumi_salt_provider.rpc.schema import package_schema


def _json(content: object) -> str:
    return json.dumps(content, indent=2, ensure_ascii=False) + "\n"


source, sdkgen, folder = map(Path, sys.argv[1:])
examples = read_examples(source, package_schema({}), sdkgen)
usages = {name: example.for_schema() for name, example in examples.items()}
pages = reference_pages(examples) | {"impacts.md": impact_table(), "commands.md": commands_page()}
files = {
    "schema/schema.json": _json(package_schema(usages)),
    "provider/pulumi_salt_provider/rpc/examples.json": _json(usages),
    "provider/pulumi_salt_host/protocol/properties.py": host_types(),
    **{f"docs/manual/reference/{name}": text for name, text in pages.items()},
}
for name, text in files.items():
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text, encoding="utf-8")
