"""Writes every generated file but the SDK under the folder that is given."""

import json
import sys
from pathlib import Path

from pulumi_salt_provider.engine.schema import package_schema
from pulumi_salt_provider.generate.host_types import host_types

FILES = {
    "schema/schema.json": lambda: json.dumps(package_schema(), indent=2, ensure_ascii=False) + "\n",
    "provider/pulumi_salt_host/contract/properties.py": host_types,
}

for name, render in FILES.items():
    path = Path(sys.argv[1], name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(render(), encoding="utf-8")
