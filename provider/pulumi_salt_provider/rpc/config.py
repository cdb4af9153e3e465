"""The provider's own settings, as the engine sends them."""

import json
import os
from contextlib import suppress
from typing import Any

from pulumi_salt_host.drivers.registry import OWN_DRIVERS
from pulumi_salt_host.plan.rules import Impact
from pulumi_salt_provider.fleet.addresses import Addresses
from pulumi_salt_provider.fleet.allocations import OtherRuns
from pulumi_salt_provider.fleet.claims import Claims
from pulumi_salt_provider.fleet.clouds import Clouds
from pulumi_salt_provider.fleet.databases import Databases
from pulumi_salt_provider.fleet.flavors import Flavors
from pulumi_salt_provider.fleet.hosts import Hosts
from pulumi_salt_provider.fleet.minion_keys import Keys
from pulumi_salt_provider.fleet.minions import Minions
from pulumi_salt_provider.fleet.objects import HostObjects
from pulumi_salt_provider.fleet.placer import Placer
from pulumi_salt_provider.fleet.planned import Planned
from pulumi_salt_provider.fleet.rolling import Rolling
from pulumi_salt_provider.fleet.stack_hosts import StackHosts
from pulumi_salt_provider.fleet.survey import Survey
from pulumi_salt_provider.fleet.volumes import Volumes
from pulumi_salt_provider.framework.delete_guard import DeleteGuard
from pulumi_salt_provider.framework.resource import Services
from pulumi_salt_provider.framework.values import Values
from pulumi_salt_provider.models.provider import ProviderSettings
from pulumi_salt_provider.rpc.wire import from_marked
from pulumi_salt_provider.transport.choice import chosen_way, make_dispatcher

_ENGINE_KEYS = ("version", "pluginDownloadURL")


def settings_of(config: Values) -> dict[str, Any]:
    given = {name: value for name, value in config.public.items() if name not in _ENGINE_KEYS and value != ""}
    # What has a structure may arrive as JSON.
    for name in (name for name in ("hostSettings", "queryFunctions") if isinstance(given.get(name), str)):
        with suppress(ValueError):
            given |= from_marked({name: json.loads(given[name])}).plain
    chosen_way(given)
    return Values(given).typed(ProviderSettings)


def make_services(settings: dict[str, Any], engine_address: str, updates_after_import: bool) -> Services:
    dispatcher = make_dispatcher(settings, os.environ)
    limit = Impact[settings["maxImpact"]] if "maxImpact" in settings else None
    hosts = {kind: Hosts(dispatcher, kind) for kind in OWN_DRIVERS}
    survey, objects, claims = Survey(dispatcher), HostObjects(dispatcher), Claims()
    minions = Minions(dispatcher)
    return Services(
        dispatcher,
        hosts,
        objects,
        Volumes(dispatcher, objects),
        Flavors(dispatcher),
        Clouds(dispatcher, hosts),
        survey,
        Placer(survey, OtherRuns(dispatcher)),
        Rolling(dispatcher, survey),
        Keys(dispatcher, hosts),
        Planned(),
        claims,
        Addresses(dispatcher, hosts, claims),
        DeleteGuard(engine_address),
        minions,
        Databases(dispatcher, minions),
        StackHosts(dispatcher, hosts, objects),
        settings.get("queryFunctions", []),
        limit,
        updates_after_import,
    )
