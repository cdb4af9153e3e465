"""The reference's pages, from the models and the examples."""

from collections.abc import Mapping

from pydantic.alias_generators import to_snake

from pulumi_salt_provider.codegen.examples import LANGUAGES, Example
from pulumi_salt_provider.models.base import Choice, Mark, Model
from pulumi_salt_provider.models.descriptions import description_of, property_description
from pulumi_salt_provider.models.provider import ProviderSettings
from pulumi_salt_provider.models.registry import FUNCTIONS, RESOURCES, Declaration
from pulumi_salt_provider.models.shapes import ListOf, MapOf, Shape, named_types, properties_of

NOTICE = "<!-- Written by `make generate`. -->\n"
_INDEX = """\
# Reference

Each resource and function has a page, with an example, its properties and how to import it. The pages give the
names as TypeScript and YAML spell them, such as `rootDiskSize`. Python spells them in snake case, as `root_disk_size`.

{resources}
{functions}
The reference also has the [provider's settings](provider.md), the [`pulumi-salt` command](commands.md),
[the impact of each change](impacts.md) and the [limits](limits.md).

## How values are written

- A **size** is a number and a unit, such as `20GiB`, in upper or lower case. `GiB`, `Gi` and `G` are binary, and `GB`
  is decimal. Sizes are rounded up to a MiB and compared by value, so `1GiB` and `1024MiB` are the same.
- A **duration** is a number and a unit, such as `90s` or `5m`.
- The value of an enum, such as `RUNNING`, is accepted in upper or lower case.
- A default applies when a resource is created. If you later take a property out of the program, the provider leaves
  the resource as it is. To remove all items of a list, give an empty list. The exceptions are the properties of a
  `StoragePool`, `Network` or `Image`, and a VM's [system settings](../topics/other-systems.md) and
  [tuning](../topics/tuning.md), which go back to their defaults.
- Each input is also an output, with the value that the host reports.
"""
_SCALARS: dict[Shape, str] = {
    str: "string",
    int: "integer",
    bool: "boolean",
    object: "any",
    Mark.SIZE: "size",
    Mark.DURATION: "duration",
}


def _type(shape: Shape) -> str:
    if isinstance(shape, ListOf | MapOf):
        return f"{'list' if isinstance(shape, ListOf) else 'map'} of {_type(shape.item)}"
    if isinstance(shape, type) and issubclass(shape, Choice):
        return ", ".join(f"`{choice.value}`" for choice in shape)
    if isinstance(shape, type) and issubclass(shape, Model):
        return f"[{shape.__name__}](#{shape.__name__.lower()})"
    return _SCALARS[shape]


def _table(heading: str, model: type[Model], marks_required: bool) -> str:
    rows = [
        f"| `{p.name}` | {_type(p.shape)}{', required' if p.required and marks_required else ''} "
        f"| {property_description(p)} |\n"
        for p in properties_of(model).values()
    ]
    return f"\n| {heading} | Type | Meaning |\n| --- | --- | --- |\n{''.join(rows)}" if rows else ""


def page_of(name: str) -> str:
    return to_snake(name).replace("_", "-") + ".md"


def _example(example: Example) -> str:
    def block(language: str) -> str:
        summary = f"<details{' open' * (language == 'python')}>\n<summary>{LANGUAGES[language]}</summary>"
        return f"\n{summary}\n\n```{language}\n{example.programs[language]}```\n\n</details>\n"

    return "\n## Example\n" + "".join(map(block, LANGUAGES))


def _page(name: str, declared: Declaration, example: Example) -> str:
    parts = [f"{NOTICE}\n# {name}\n\n{description_of(declared.inputs)}\n"]
    parts += [f"\n[The manual](../topics/{example.topic}) explains how it works.\n", _example(example)]
    if example.import_lines:
        parts.append(f"\n## Import\n\n```sh\n{example.import_lines}```\n")
    for heading, model in (("Input", declared.inputs), ("Output", declared.outputs)):
        if table := _table(heading, model, marks_required=heading == "Input"):
            parts.append(f"\n## {heading}s\n{table}")
    for used in named_types(declared.inputs, declared.outputs):
        if issubclass(used, Model):
            parts.append(f"\n## {used.__name__}\n\n{description_of(used)}\n{_table('Property', used, True)}")
    return "".join(parts)


def _overview(heading: str, declarations: Mapping[str, Declaration]) -> str:
    def row(name: str, declared: Declaration) -> str:
        first_sentence = description_of(declared.inputs).split("\n")[0].split(". ")[0].rstrip(".")
        return f"| [`{name}`]({page_of(name)}) | {first_sentence}. |\n"

    return f"| {heading} | Purpose |\n| --- | --- |\n" + "".join(map(row, declarations, declarations.values()))


def reference_pages(examples: Mapping[str, Example]) -> dict[str, str]:
    """By file name."""
    declarations = {"Provider": Declaration(ProviderSettings), **RESOURCES, **FUNCTIONS}
    index = _INDEX.format(resources=_overview("Resource", RESOURCES), functions=_overview("Function", FUNCTIONS))
    pages = {page_of(name): _page(name, declared, examples[name]) for name, declared in declarations.items()}
    return pages | {"index.md": f"{NOTICE}\n{index}"}
