"""Each example in every language. It is written once, in Pulumi YAML, and Pulumi's generators translate it."""

import json
import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from pulumi_salt_provider.models.tokens import PACKAGE, token

LANGUAGES = {"python": "Python", "typescript": "TypeScript", "go": "Go", "yaml": "YAML"}


@dataclass(frozen=True)
class Example:
    programs: Mapping[str, str]
    """By language."""
    topic: str
    import_lines: str

    def for_schema(self) -> str:
        """The SDKs' generators keep only the block of their own language."""
        blocks = "".join(f"```{language}\n{text}```\n" for language, text in self.programs.items())
        usage = (
            "{{% examples %}}\n## Example Usage\n{{% example %}}\n\n" + blocks + "{{% /example %}}\n{{% /examples %}}"
        )
        return usage + (f"\n\n## Import\n\n```sh\n{self.import_lines}```" if self.import_lines else "")


def _expression(value: Any) -> str:
    if isinstance(value, dict):
        return "{\n" + "".join(f"{key} = {_expression(item)}\n" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_expression, value))}]"
    reference = re.fullmatch(r"\$\{(.*)\}", value) if isinstance(value, str) else None
    return reference[1] if reference else json.dumps(value)


def _full(short: str) -> str:
    return token(short.partition(":")[2]) if short.startswith(f"{PACKAGE}:") else short


def _as_pcl(program: Mapping[str, Any]) -> Iterator[str]:
    """In the language that Pulumi's generators start from."""
    for name, setting in program.get("config", {}).items():
        yield f'config "{name}" "{setting["type"]}" {_expression({"secret": setting.get("secret", False)})}'
    for name, variable in program.get("variables", {}).items():
        call = variable["fn::invoke"]
        yield f'{name} = invoke("{_full(call["function"])}", {_expression(call["arguments"])})'
    for name, resource in program.get("resources", {}).items():
        options = f"options {_expression(resource['options'])}\n" if "options" in resource else ""
        yield f'resource "{name}" "{_full(resource["type"])}" {_expression(resource["properties"])[:-1]}{options}}}'
    for name, value in program.get("outputs", {}).items():
        yield f'output "{name}" {_expression({"value": value})}'


def _mended(language: str, program: str) -> str:
    """The generator for Go has two faults: in reading a list of objects, and in a function named as a resource is."""
    if language == "go":
        program = re.sub(
            r"\w+\.ApplyT\(.*\n\s*return (\w+\.\w+)\.\(.*\n\s*\}\)\.\(pulumi\.ArrayOutput\)", r"\1()", program
        )
        program = program.replace("salt.GetFlavorOutput", "salt.LookupFlavorOutput")
    return program.strip() + "\n"


def _import_lines(kind: str, example: Mapping[str, Any]) -> str:
    name = next(iter(yaml.safe_load(example["program"]).get("resources", [""])))
    ids = example.get("import", {}).items()
    return "".join(f"# By {meaning}\npulumi import {token(kind)} {name} {given}\n" for given, meaning in ids)


def read_examples(source: Path, schema: Mapping[str, Any], sdkgen: Path) -> dict[str, Example]:
    """By the name of a resource or function."""
    written = yaml.safe_load(source.read_text("utf-8"))
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "schema.json").write_text(json.dumps(schema))
        for name, example in written.items():
            (folder / f"{name}.pp").write_text("\n".join(_as_pcl(yaml.safe_load(example["program"]))) + "\n")
            (folder / f"{name}.yaml").write_text(example["program"])
        subprocess.run([sdkgen, "programs", folder / "schema.json", folder], check=True)
        return {
            name: Example(
                {language: _mended(language, (folder / f"{name}.{language}").read_text()) for language in LANGUAGES},
                example["topic"],
                _import_lines(name, example),
            )
            for name, example in written.items()
        }
