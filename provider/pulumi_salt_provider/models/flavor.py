from typing import Annotated

from pydantic import Field

from pulumi_salt_provider.models.base import Mark, Model
from pulumi_salt_provider.models.host_object import HostObject
from pulumi_salt_provider.models.scalars import Integer, Line, Name, Size, SizeOrZero, Text


class FlavorSizes(Model):
    name: Annotated[Name | None, Mark.ALWAYS_OUTPUT] = None
    """The name that guests use. By default the resource's name and a random suffix."""

    vcpus: Annotated[Integer, Field(ge=1, le=4096)]
    """Virtual CPUs."""

    memory: Size
    """Memory, such as `2GiB`."""

    root_disk_size: Size | None = None
    """The least size of a guest's root disk. A guest with a larger disk keeps it."""

    ephemeral_disk_size: SizeOrZero | None = None
    """The least size of a virtual machine's ephemeral disk."""

    description: Annotated[Text | None, Field(max_length=4096)] = None
    """A note for people."""

    extra_specs: Annotated[dict[Line, Annotated[Text, Field(max_length=4096)]] | None, Field(max_length=256)] = None
    """Free key-value pairs, for programs that look the flavor up."""


class Flavor(HostObject, FlavorSizes):
    """A named set of sizes, in the flavor catalog or in a cloud. Changing it resizes the guests that use it.

    Import it by its name or id, and a cloud's by `HOST/NAME`.
    """

    host: Line | None = None
    """A Nova endpoint, to make it in that cloud. There a change of name or size replaces it."""


class CatalogFlavor(FlavorSizes):
    """A flavor that guests can use."""

    flavor_id: str
    """The flavor's id."""

    source: str
    """Where it is defined: `catalog`, `config`, `builtin` or `cloud`."""


class GetFlavor(Model):
    """Looks a flavor up by id or name: in the catalog, the master's config, then the built-in ones."""

    name: Line | None = None
    """The flavor's name. Its id is accepted too."""

    flavor_id: Line | None = None
    """The flavor's id."""

    host: Line | None = None
    """A Nova endpoint, to look in that cloud alone."""


class GetFlavors(Model):
    """Lists the flavors that guests can use."""

    host: Line | None = None
    """A Nova endpoint, to list that cloud's."""


class FlavorList(Model):
    """Flavors in look-up order."""

    flavors: list[CatalogFlavor]
    """One flavor for each name."""
