"""`pulumi-salt doctor`: what works on each host, and how to mend what does not."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping

from pulumi_salt_host import __version__
from pulumi_salt_host.core.installation import source_digest
from pulumi_salt_host.drivers.registry import DRIVERS, OWN_DRIVERS
from pulumi_salt_host.guests.operations import describe
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import HostDescription
from pulumi_salt_host.protocol.operations import APPLY, READ, Operation, name_of
from pulumi_salt_host.protocol.survey import Finding
from pulumi_salt_host.protocol.words import quoted
from pulumi_salt_host.salt.health import check_health
from pulumi_salt_host.salt.jobs import about
from pulumi_salt_host.salt.master.health import check_health as check_master
from pulumi_salt_host.salt.master.master import list_flavors
from pulumi_salt_host.salt.surveying import list_endpoints
from pulumi_salt_provider.cli.progress import progress
from pulumi_salt_provider.cli.targets import Discovery, discover_hosts
from pulumi_salt_provider.transport.caller import new_item
from pulumi_salt_provider.transport.dispatcher import Dispatcher


def _package_finding(installation: Mapping[str, str]) -> Finding:
    versions = f"package {installation['version']}, Salt {installation['salt']}, Python {installation['python']}"
    if installation["digest"] == source_digest():
        return "ok", versions
    return "FAIL", (
        f"{versions}: the package is not that of this provider ({__version__}). Run `pulumi-salt install`, "
        "or upgrade it there if pip installed it"
    )


async def _rights(dispatcher: Dispatcher, target: str | None, harmless: Operation) -> Finding:
    try:
        await dispatcher.call(target, APPLY, new_item(name_of(harmless), {}))
    except HostError as error:
        if error.code is not Code.FORBIDDEN:
            raise
        return "note", f"only preview and refresh will work: {error.message}"
    return "ok", f"may run {READ} and {APPLY}"


def _driver_findings(host: HostDescription) -> list[Finding]:
    offered = {
        "pools": host["pools"],
        "networks": host["networks"],
        "bridges": host["bridges"],
        "templates": host["templates"],
    }
    listed = "".join(f"; {kind}: {', '.join(names)}" for kind, names in offered.items() if names)
    findings: list[Finding] = [("ok", f"driver {host['driver']}{listed}")]
    return findings + [
        ("note", f"a guest must give {name}, since {reason}")
        for name, reason in DRIVERS[host["driver"]].host_problems(host["defaults"], host)
    ]


async def _health(dispatcher: Dispatcher, target: str | None) -> list[Finding]:
    try:
        return [
            (mark, text) for mark, text in await dispatcher.at(target).call(check_health if target else check_master)
        ]
    except HostError as error:
        # An older package is reported as such.
        return [] if error.code is Code.INCOMPATIBLE else [("FAIL", error.message)]


async def _master(dispatcher: Dispatcher) -> AsyncIterator[Finding]:
    yield _package_finding((await dispatcher.hello())["installation"])
    yield "ok", f"flavors in the catalog: {len((await dispatcher.at(None).call(list_flavors))['flavors'])}"
    yield await _rights(dispatcher, None, list_flavors)
    for finding in await _health(dispatcher, None):
        yield finding
    await dispatcher.channel.listen()


async def _host(dispatcher: Dispatcher, host: str) -> AsyncIterator[Finding]:
    yield _package_finding(await dispatcher.at(host).call(about))
    yield await _rights(dispatcher, host, about)
    for finding in await _health(dispatcher, host):
        yield finding
    missing, endpoints = [], await dispatcher.at(host).call(list_endpoints)
    for driver in OWN_DRIVERS.values():
        try:
            for finding in _driver_findings(await dispatcher.at(host, driver).call(describe)):
                yield finding
        except HostError as error:
            if error.code is Code.NO_DRIVER:
                missing.append(f"no driver {driver}: {error.message}")
            else:
                yield "FAIL", error.message
    if (len(missing) < len(OWN_DRIVERS) or endpoints) and host not in await dispatcher.likely_hosts(with_guests=True):
        cure = (
            "Add it to the target in the provider's setting hosts (SALT_HOSTS)"
            if dispatcher.host_target
            else f"Run `pulumi-salt install {host}`"
        )
        yield "note", f"this host is not asked when a guest is placed, listed or searched for. {cure}"
    for reason in missing:
        yield "FAIL" if len(missing) == len(OWN_DRIVERS) and not endpoints else "note", reason
    for name, driver in endpoints.items():
        try:
            for mark, text in _driver_findings(await dispatcher.at(f"{name}@{host}", driver).call(describe)):
                yield mark, f"endpoint {name}: {text}"
        except HostError as error:
            yield "FAIL", error.message


async def _examine(findings: AsyncIterator[Finding]) -> list[Finding]:
    found: list[Finding] = []
    try:
        async for finding in findings:
            found.append(finding)
    except HostError as error:
        found.append(("FAIL", error.message))
    return found


def _is_well(findings: list[Finding]) -> bool:
    return all(mark != "FAIL" for mark, _ in findings)


def _print(master: list[Finding], hosts: dict[str, list[Finding]], as_json: bool) -> None:
    def listed(findings: list[Finding]) -> list[dict[str, str]]:
        return [{"status": mark.lower(), "message": text} for mark, text in findings]

    if as_json:
        print(json.dumps({"master": listed(master), "hosts": {h: listed(f) for h, f in hosts.items()}}, indent=2))
        return
    for title, findings in [
        ("master" if master else "No master is set, so Salt runs embedded.", master),
        *hosts.items(),
    ]:
        print(title, *(f"  {mark:<4}  {text}" for mark, text in findings), sep="\n")


async def doctor(dispatcher: Dispatcher, patterns: list[str], as_json: bool) -> bool:
    is_embedded, discovery = dispatcher.adapter.is_embedded, Discovery([])
    with progress("checking the master and the hosts"):
        master = [] if is_embedded else await _examine(_master(dispatcher))
        try:
            discovery = await discover_hosts(dispatcher, patterns)
        except HostError:
            if _is_well(master):
                raise
        hosts = discovery.hosts
        found = await asyncio.gather(*(_examine(_host(dispatcher, h)) for h in hosts))
    if unchecked := discovery.silent + discovery.unasked:
        reason = "did not answer" if discovery.silent else "were not asked, because this user may not run file.find"
        master.append(
            (
                "note",
                f"minions that may be hosts {reason}; to check them, give their ids as arguments: {quoted(unchecked)}",
            )
        )
    _print(master, dict(zip(hosts, found, strict=True)), as_json)
    return all(map(_is_well, [master, *found]))
