from typing import Annotated

from pydantic import Field

from pulumi_salt_provider.models.base import Mark, Model
from pulumi_salt_provider.models.host_object import HostObject
from pulumi_salt_provider.models.scalars import Integer, Line, Name, Size, SizeOrZero, Text


class FlavorSizes(Model):
    name: Annotated[Name | None, Mark.ALWAYS_OUTPUT] = None
    """The name by which guests refer to the flavor. By default the resource's name and a random suffix."""

    vcpus: Annotated[Integer, Field(ge=1, le=4096)]
    """The number of virtual CPUs."""

    memory: Size
    """The amount of memory, such as `2GiB`."""

    root_disk_size: Size | None = None
    """The minimum size of a guest's root disk. A guest with a larger disk keeps it."""

    ephemeral_disk_size: SizeOrZero | None = None
    """The minimum size of a VM's ephemeral (scratch) disk."""

    description: Annotated[Text | None, Field(max_length=4096)] = None
    """A free-text description of the flavor."""

    extra_specs: Annotated[dict[Line, Annotated[Text, Field(max_length=4096)]] | None, Field(max_length=256)] = None
    """Your own key-value pairs, for programs that look the flavor up."""


class Flavor(HostObject, FlavorSizes):
    """A named set of sizes (vCPUs, memory and disks) that guests refer to in `flavor`. It is stored in the provider's
    flavor catalog on the Salt master, or in an OpenStack cloud. Changing a flavor resizes the guests that use it. To
    import a flavor, use its name or id, or `HOST/NAME` for a flavor in a cloud."""

    host: Line | None = None
    """A Nova endpoint, as `ENDPOINT@MINION`, to create the flavor in that cloud and not in the catalog. In a cloud,
    changing the flavor's name or any size replaces it."""


class CatalogFlavor(FlavorSizes):
    """A flavor that guests can use."""

    flavor_id: str
    """The flavor's id."""

    source: str
    """Where the flavor is defined: `catalog` (by a `Flavor` resource), `config` (under `pulumi_flavors` in the master's
    config), `builtin` or `cloud`."""


class GetFlavor(Model):
    """Looks up a flavor by id or name. It searches the flavors that `Flavor` resources have created, then
    `pulumi_flavors` in the master's config, and then the built-in flavors."""

    name: Line | None = None
    """The flavor's name. Its id is accepted here too. Give either `name` or `flavorId`."""

    flavor_id: Line | None = None
    """The flavor's id."""

    host: Line | None = None
    """A Nova endpoint, as `ENDPOINT@MINION`, to search only the flavors of that cloud."""


class GetFlavors(Model):
    """Lists the flavors that guests can use."""

    host: Line | None = None
    """A Nova endpoint, as `ENDPOINT@MINION`, to list the flavors of that cloud."""


class FlavorList(Model):
    """The flavors, in the order in which `getFlavor` searches them."""

    flavors: list[CatalogFlavor]
    """The flavors that guests can use, one for each name."""
