"""The flavors that guests can use, as this run sees them."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic.alias_generators import to_camel

from pulumi_salt_host.protocol.messages import Catalog
from pulumi_salt_host.protocol.words import nearest
from pulumi_salt_provider.errors import InvalidInputs, ProviderError
from pulumi_salt_provider.models.flavor import FlavorSizes
from pulumi_salt_provider.models.validation import validate
from pulumi_salt_provider.transport.dispatcher import Dispatcher
from pulumi_salt_provider.transport.once import Once

# Sizes are in MiB. In a preview, a value of a flavor that is being changed may be unknown.
KnownFlavor = dict[str, Any]

_BUILT_IN = {
    "m1.tiny": (1, 512, 1),
    "m1.small": (1, 2048, 20),
    "m1.medium": (2, 4096, 40),
    "m1.large": (4, 8192, 80),
    "m1.xlarge": (8, 16384, 160),
}


class NoSuchFlavor(ProviderError):
    pass


def has_secret_name(flavor: KnownFlavor) -> bool:
    return ["name"] in flavor.get("secretPaths", [])


def _built_in() -> Iterator[KnownFlavor]:
    for name, (vcpus, memory, disk) in _BUILT_IN.items():
        sizes = {"vcpus": vcpus, "memory": memory, "rootDiskSize": disk * 1024}
        yield {"flavorId": f"builtin-{name}", "name": name, "source": "builtin", **sizes}


def _configured(configured: Any) -> Iterator[KnownFlavor]:
    """One that is wrong carries its `error`, so that it stops only those who use it."""
    if not isinstance(configured, Mapping):
        raise ProviderError("pulumi_flavors in the master's config must map each name to its sizes")
    for name, given in configured.items():
        flavor = {"flavorId": f"config-{name}", "name": name, "source": "config"}
        values = {to_camel(key): value for key, value in given.items()} if isinstance(given, Mapping) else {}
        try:
            yield validate(FlavorSizes, values) | flavor
        except InvalidInputs as error:
            yield flavor | {"error": f'"{name}" under pulumi_flavors in the master\'s config is wrong: {error}'}


def _usable(flavor: KnownFlavor) -> KnownFlavor:
    if "error" in flavor:
        raise ProviderError(flavor["error"])
    return flavor


class Flavors:
    source = "catalog"
    driver: str | None = None

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._once = Once()
        self._changed: dict[str, KnownFlavor | None] = {}
        self._ordered: list[KnownFlavor] | None = None

    async def catalog(self) -> Catalog:
        """As it was at its one reading."""
        return await self._once.ask("catalog", self._dispatcher.catalog)

    def note_change(self, flavor_id: str, flavor: KnownFlavor | None) -> None:
        """A change that this run makes, or would make, holds for the guests that come after it."""
        self._changed[flavor_id] = flavor
        self._ordered = None

    async def in_catalog(self) -> list[KnownFlavor]:
        stored: dict[str, Any] = {flavor["flavorId"]: flavor for flavor in (await self.catalog())["flavors"]}
        unchanged = {key: flavor for key, flavor in stored.items() if key not in self._changed}
        return [
            {**flavor, "flavorId": flavor_id, "source": self.source}
            for flavor_id, flavor in (self._changed | unchanged).items()
            if flavor
        ]

    async def _in_order(self) -> list[KnownFlavor]:
        if self._ordered is None:
            configured = _configured((await self.catalog())["configured"])
            self._ordered = [*await self.in_catalog(), *configured, *_built_in()]
        return self._ordered

    async def visible(self) -> list[KnownFlavor]:
        by_name: dict[str, KnownFlavor] = {}
        for flavor in await self._in_order():
            by_name.setdefault(flavor["name"], flavor)
        return [_usable(flavor) for flavor in by_name.values()]

    async def find(self, id_or_name: str) -> KnownFlavor:
        flavors = await self._in_order()
        for key in ("flavorId", "name"):
            if found := next((flavor for flavor in flavors if flavor[key] == id_or_name), None):
                return _usable(found)
        names = {flavor["name"] for flavor in flavors if isinstance(flavor["name"], str)}
        names -= {flavor["name"] for flavor in flavors if has_secret_name(flavor)}
        raise NoSuchFlavor(f'there is no flavor "{id_or_name}". {nearest(id_or_name, names)}')
