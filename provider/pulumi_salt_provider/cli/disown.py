"""`pulumi-salt disown`: says that the stack which last wrote a guest has given it up."""

from pulumi_salt_host.drivers.registry import OWN_DRIVERS
from pulumi_salt_host.guests import ownership
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.words import described
from pulumi_salt_provider.errors import ProviderError
from pulumi_salt_provider.fleet.hosts import Hosts
from pulumi_salt_provider.transport.dispatcher import Dispatcher


async def disown(dispatcher: Dispatcher, import_id: str) -> None:
    found, errors = {}, []
    for kind, driver in OWN_DRIVERS.items():
        try:
            found[driver] = await Hosts(dispatcher, kind).named(import_id)
        except (HostError, ProviderError) as error:
            errors.append(error)
    if not found:
        raise min(errors, key=lambda error: isinstance(error, HostError) and error.code is Code.NO_DRIVER)
    if len(found) > 1:
        raise ProviderError(f'both a virtual machine and a container are named "{import_id}"; give HOST/ID')
    ((driver, (host, view)),) = found.items()
    if owner := view["facts"].get("owner"):
        await dispatcher.at(host, driver).call(ownership.disown, view["id"])
    print(f"It no longer belongs to {described(owner)}." if owner else "It belongs to no stack.")
