"""What the manual shows is what the product and the examples have."""

import ast
import json
import re

import pytest
import yaml

from lab.checkout import ROOT
from pulumi_salt_host.plan.unknowns import UNKNOWN
from pulumi_salt_provider.models.provider import ProviderSettings
from pulumi_salt_provider.models.registry import FUNCTIONS, RESOURCES
from pulumi_salt_provider.models.validation import validate
from pulumi_salt_provider.rpc.schema import package_schema
from support.manual import MANUAL, blocks

EXAMPLES = yaml.safe_load((ROOT / "schema/examples.yaml").read_text())
MODELS = {f"salt:{name}": declared.inputs for name, declared in (RESOURCES | FUNCTIONS).items()}
MODELS["pulumi:providers:salt"] = ProviderSettings


@pytest.mark.parametrize("guide", sorted(MANUAL.glob("guides/*.md")), ids=lambda path: path.stem)
def test_each_guide_shows_an_example_as_it_is(guide):
    shown = re.findall(r"^<!-- (examples/\S+) -->\n(```.*?^```)$", guide.read_text(), re.MULTILINE | re.DOTALL)
    assert shown
    assert [blocks(block)[0] for _, block in shown] == [(ROOT / path).read_text() for path, _ in shown]


def with_unknowns(value):
    if isinstance(value, dict):
        return {key: with_unknowns(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(with_unknowns, value))
    return UNKNOWN if str(value).startswith("${") else value


@pytest.mark.parametrize("name", ["Provider", *RESOURCES, *FUNCTIONS])
def test_each_example_of_the_reference_has_values_that_the_provider_takes(name):
    program = yaml.safe_load(EXAMPLES[name]["program"])
    used = [(resource["type"], resource["properties"]) for resource in program.get("resources", {}).values()]
    calls = (variable["fn::invoke"] for variable in program.get("variables", {}).values())
    used += [(call["function"], call["arguments"]) for call in calls]
    assert {f"salt:{name}", f"pulumi:{name.lower()}s:salt"} & {kind for kind, _ in used}
    assert ("import" in EXAMPLES[name]) == (name in RESOURCES)
    for kind, given in used:
        assert validate(MODELS[kind], with_unknowns(given)).keys() == given.keys()


def test_the_plugin_serves_the_examples_and_the_sdk_shows_those_of_its_language():
    assert package_schema() == json.loads((ROOT / "schema/schema.json").read_text())
    said = (ROOT / "sdk/python/pulumi_salt/volume.py").read_text()
    assert ('salt.Volume("data",' in said, "pulumi import salt:index:Volume" in said) == (True, True)
    assert "```typescript" not in said


def test_troubleshooting_quotes_the_products_own_words():
    trees = (ast.parse(path.read_text()) for path in (ROOT / "provider").rglob("*.py"))
    texts = "\n".join(str(node.value) for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    quoted = re.findall(r"^### `(.+)`$", (MANUAL / "troubleshooting.md").read_text(), re.MULTILINE)
    assert (len(quoted) > 30, [words for words in quoted if words not in texts]) == (True, [])
