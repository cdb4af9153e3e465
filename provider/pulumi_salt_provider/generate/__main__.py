"""Writes every generated file but the SDK under the folder that is given."""

import json
import sys
from pathlib import Path

from pulumi_salt_provider.engine.schema import package_schema
from pulumi_salt_provider.generate.host_types import host_types
from pulumi_salt_provider.generate.impact_table import impact_table
from pulumi_salt_provider.generate.reference import reference

FILES = {
    "schema/schema.json": lambda: json.dumps(package_schema(), indent=2, ensure_ascii=False) + "\n",
    "provider/pulumi_salt_host/contract/properties.py": host_types,
    "docs/impacts.md": impact_table,
    "docs/reference.md": reference,
}

for name, render in FILES.items():
    path = Path(sys.argv[1], name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(render(), encoding="utf-8")
