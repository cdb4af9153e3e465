"""Writes every generated file but the SDK under the folder that is given."""

import json
import sys
from pathlib import Path

from pulumi_salt_provider.codegen.host_types import host_types
from pulumi_salt_provider.codegen.impact_table import impact_table
from pulumi_salt_provider.codegen.reference import reference
from pulumi_salt_provider.rpc.schema import package_schema

FILES = {
    "schema/schema.json": lambda: json.dumps(package_schema(), indent=2, ensure_ascii=False) + "\n",
    "provider/pulumi_salt_host/protocol/properties.py": host_types,
    "docs/impacts.md": impact_table,
    "docs/reference.md": reference,
}

for name, render in FILES.items():
    path = Path(sys.argv[1], name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(render(), encoding="utf-8")
