"""The clouds among the hosts, each with flavors of its own."""

from collections.abc import Mapping

from pulumi_salt_host.plan.cloud_names import id_in
from pulumi_salt_host.protocol.errors import HostError
from pulumi_salt_host.protocol.messages import Catalog, CloudCatalog
from pulumi_salt_provider.errors import InvalidInputs
from pulumi_salt_provider.fleet.flavors import Flavors, KnownFlavor, NoSuchFlavor, has_secret_name
from pulumi_salt_provider.fleet.hosts import Hosts
from pulumi_salt_provider.transport.dispatcher import Dispatcher


class CloudFlavors(Flavors):
    source = "cloud"

    def __init__(self, dispatcher: Dispatcher, catalog: Catalog, driver: str) -> None:
        super().__init__(dispatcher)
        self.driver = driver
        self._listed = catalog

    async def catalog(self) -> Catalog:
        return self._listed

    async def visible(self) -> list[KnownFlavor]:
        return await self.in_catalog()

    async def find(self, id_or_name: str) -> KnownFlavor:
        flavors = {flavor["flavorId"]: flavor for flavor in await self.in_catalog()}
        names: Mapping[str, str] = {
            key: flavor["name"]
            for key, flavor in flavors.items()
            if isinstance(flavor["name"], str)
            # The error suggests names.
            and (id_or_name in (key, flavor["name"]) or not has_secret_name(flavor))
        }
        try:
            return flavors[id_in(names, id_or_name, "flavor")]
        except HostError as error:
            raise NoSuchFlavor(error.message) from None


class Clouds:
    guest_kind = "VirtualMachine"

    def __init__(self, dispatcher: Dispatcher, hosts: Mapping[str, Hosts]) -> None:
        self._dispatcher = dispatcher
        self._hosts = hosts[self.guest_kind]
        # By the cloud's identity, since several minions may reach one.
        self._flavors: dict[str, CloudFlavors] = {}

    async def catalog(self, host: str) -> CloudCatalog | None:
        """None for another kind of host. Only an endpoint is asked."""
        if "@" not in host or not await self._dispatcher.has_host(host):
            return None
        return (await self._hosts.describe(host)).get("cloud")

    async def flavors(self, host: str) -> CloudFlavors:
        if not (cloud := await self.catalog(host)):
            raise InvalidInputs(
                (
                    "host",
                    "this host is not an OpenStack cloud; give a Nova endpoint as ENDPOINT@MINION, or leave host out",
                )
            )
        description = await self._hosts.describe(host)
        listed: Catalog = {"machine": description["machine"], "flavors": cloud["flavors"], "configured": {}}
        listed["formerMachine"] = description.get("formerMachine", description["machine"])
        listed["unconfirmed"] = cloud.get("unconfirmed", [])
        return self._flavors.setdefault(
            listed["machine"], CloudFlavors(self._dispatcher, listed, description["driver"])
        )
