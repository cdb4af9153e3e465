"""CPU and memory limits, in the config and in the kernel. LXC ignores the other cgroup version's keys."""

import math
import os
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from functools import partial
from typing import Any

from pulumi_salt_host.core.context import machine_memory, machine_threads
from pulumi_salt_host.drivers.lxc.config import Config
from pulumi_salt_host.drivers.lxc.container import Container
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.words import cpu_list, format_size
from pulumi_salt_host.storage.formats import MIB, in_mib

NAMES = ("vcpus", "memory", "cpuset", "cpuShares")
_MEMORY, _WITH_SWAP = "memory.limit_in_bytes", "memory.memsw.limit_in_bytes"
_PERIOD = 100_000
_NO_LIMIT = 2**60
# What it uses may grow between our look and the change.
_MOST_USE = 0.9


def cgroup_version() -> int:
    return 2 if os.path.exists("/sys/fs/cgroup/cgroup.controllers") else 1


def _prefix(version: int) -> str:
    return "lxc.cgroup2." if version == 2 else "lxc.cgroup."


def _weight(shares: int) -> int:
    """As systemd converts them: the two defaults, 1024 and 100, meet."""
    return min(max(round(shares * 100 / 1024), 1), 10_000)


def _files(name: str, value: Any, version: int) -> dict[str, str]:
    if name == "cpuset":
        return {"cpuset.cpus": value}
    if name == "cpuShares":
        return {"cpu.weight": str(_weight(value))} if version == 2 else {"cpu.shares": str(value)}
    if name == "memory":
        return {"memory.max" if version == 2 else _MEMORY: str(value * MIB)}
    if version == 2:
        return {"cpu.max": f"{value * _PERIOD} {_PERIOD}"}
    return {"cpu.cfs_period_us": str(_PERIOD), "cpu.cfs_quota_us": str(value * _PERIOD)}


def _parse(name: str, get: Callable[[str], str | None], version: int, declared: int | None) -> Any:
    """None for no limit. CPUs and MiB may be fractions."""
    texts = [get(file) or "" for file in _files(name, 1, version)]
    # What the kernel would refuse, or has as "max", is no limit.
    with suppress(ValueError, IndexError, ZeroDivisionError):
        if name == "cpuset":
            return cpu_list(texts[0])
        if name == "cpuShares":
            number = int(texts[0])
            return (
                number
                if version == 1
                else declared
                if declared and _weight(declared) == number
                else round(number * 10.24)
            )
        if name == "memory":
            power = "kmgt".find(texts[0][-1].lower()) + 1
            size = int(texts[0][:-1] if power else texts[0]) * 1024**power
            return Fraction(size, MIB) if 0 < size < _NO_LIMIT else None
        quota, period = [*texts[0].split(), ""][:2] if version == 2 else texts[::-1]
        return Fraction(int(quota), int(period or _PERIOD)) if int(quota) > 0 else None
    return None


def read(container: Container, config: Config, is_active: bool, shares: int | None) -> tuple[dict[str, Any], list[str]]:
    """The limits in force, and those that the config does not hold exactly so. No limit reads as the host's size."""
    version = cgroup_version()
    whole = {"vcpus": machine_threads(), "memory": machine_memory()}

    def from_kernel(file: str) -> str | None:
        try:
            return container.lxc("cgroup", file)
        except HostError:
            # The host may lack that controller.
            if container.power_state() == "STOPPED":
                raise
            return None

    limits: dict[str, Any] = {}
    inexact = []
    for name in NAMES:
        saved = _parse(name, lambda file: config.get(_prefix(version) + file), version, shares)
        if saved is not None or name in whole:
            value = _parse(name, from_kernel, version, shares) if is_active else saved
            value = math.ceil(value) if isinstance(value, Fraction) else whole.get(name) if value is None else value
            limits |= {} if value is None else {name: value}
            inexact += [name] if value != saved else []
    return limits, inexact


def unlimited(config: Config) -> list[str]:
    version = cgroup_version()
    saved = {n: _parse(n, lambda file: config.get(_prefix(version) + file), version, None) for n in ("vcpus", "memory")}
    return [name for name, value in saved.items() if value is None]


def configure(config: Config, name: str, value: Any) -> None:
    version = cgroup_version()
    for file in _files(name, value, 3 - version):
        config.set(_prefix(3 - version) + file, None)
    for file, text in _files(name, value, version).items():
        config.set(_prefix(version) + file, text)


def follow_cgroup_version(config: Config, shares: int | None) -> None:
    """For a container that comes from a host with the other version, where it would have no limits."""
    own = cgroup_version()

    def saved(name: str, version: int) -> Any:
        return _parse(name, lambda file: config.get(_prefix(version) + file), version, shares)

    for name in NAMES:
        if saved(name, own) is None and (value := saved(name, 3 - own)) is not None:
            configure(config, name, math.ceil(value) if isinstance(value, Fraction) else value)


def check_memory(container: Container, size: int) -> None:
    """On cgroup v2 a limit below what is in use kills processes."""
    is_v2 = cgroup_version() == 2
    used = int(container.lxc("cgroup", "memory.current" if is_v2 else "memory.usage_in_bytes"))
    counts = dict(line.split() for line in container.lxc("cgroup", "memory.stat").splitlines())
    used -= sum(int(counts[f"{'' if is_v2 else 'total_'}{cache}_file"]) for cache in ("active", "inactive"))
    if used > size * MIB * _MOST_USE:
        raise HostError(
            Code.REFUSED,
            f"memory: it uses {format_size(in_mib(used))}, and a limit of {format_size(size)} could kill its "
            "processes. Free memory in it, or set powerState to STOPPED for this change",
        )


def check_cpuset(cpuset: str) -> None:
    with open("/sys/devices/system/cpu/online") as file:
        online = cpu_list(file.read())
    if cpu_list(f"{online},{cpuset}") != online:
        raise HostError(Code.INVALID, f"cpuset: the host has the CPUs {online}; choose among those")


def check_swap(raw: list[str], size: int) -> None:
    """The program's own line comes last, and so cannot be raised for it."""
    most = _parse("memory", lambda file: Config(raw).get(_prefix(1) + _WITH_SWAP), 1, None)
    if cgroup_version() == 1 and most is not None and most < size:
        raise HostError(
            Code.REFUSED,
            f"memory: the container could not start, since lxcConfig has a lower {_WITH_SWAP}; raise that limit",
        )


def _raised_swap_limit(get: Callable[[str], str | None], size: int) -> dict[str, str]:
    """On cgroup v1 it covers memory and swap, and must not be below the memory. The room for swap stays."""
    before, with_swap = _parse("memory", get, 1, None), _parse("memory", lambda _: get(_WITH_SWAP), 1, None)
    if with_swap is None or size <= (before or with_swap):
        return {}
    return {_WITH_SWAP: str(int((size + max(0, with_swap - (before or with_swap))) * MIB))}


def change(container: Container, name: str, value: Any) -> None:
    has_swap_limit = name == "memory" and cgroup_version() == 1
    if container.power_state() != "STOPPED":
        files = _files(name, value, cgroup_version())
        # The kernel may not account for swap.
        with suppress(HostError):
            files = (_raised_swap_limit(partial(container.lxc, "cgroup"), value) if has_swap_limit else {}) | files
        for file, text in files.items():
            container.lxc("cgroup", file, text)
    with container.editing() as config:
        raised = _raised_swap_limit(lambda file: config.get(_prefix(1) + file), value) if has_swap_limit else {}
        configure(config, name, value)
        if has_swap_limit and (limit := raised.get(_WITH_SWAP) or config.get(_prefix(1) + _WITH_SWAP)):
            # LXC writes them in their order, and the kernel refuses this one while memory has no limit.
            config.drop(lambda key, _: key in (_prefix(1) + _MEMORY, _prefix(1) + _WITH_SWAP))
            configure(config, name, value)
            config.set(_prefix(1) + _WITH_SWAP, limit)
