"""The machine that this package runs on, as Salt presents it."""

import os
import re
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pulumi_salt_host.core.connections import Connections
from pulumi_salt_host.core.files import file_name
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.merging import merged
from pulumi_salt_host.protocol.words import nearest

# A proxy minion of ours has this and its driver's name as its proxytype.
PROXY_PREFIX = "pulumi_"
_LOOPBACK = re.compile(r"(localhost|127\.[\d.]+|\[?::1\]?)(:\d+)?$")


@dataclass(frozen=True)
class MinionContext:
    settings: Mapping[str, Any]
    """What the pillar or config has under `pulumi:`."""
    salt: Mapping[str, Callable[..., Any]]
    option: Callable[[str], Any]
    """Another key of the pillar or config."""
    private_key: Callable[[], bytes]
    """The minion's own."""
    masters: tuple[str, ...] = ()
    """Its own, without those that are the machine itself by a name that means another to a guest."""
    only_driver: str | None = None
    """At an endpoint, or on a proxy minion."""
    connections: Connections = field(default_factory=Connections)
    opts: Mapping[str, Any] = field(default_factory=dict)
    """The minion's config."""

    @classmethod
    def of(
        cls, opts: Mapping[str, Any], pillar: Mapping[str, Any], salt: Mapping[str, Callable[..., Any]]
    ) -> "MinionContext":
        """As with Salt's `config.get`, the config wins over the pillar."""

        def option(key: str) -> Any:
            return merged(pillar.get(key) or {}, opts.get(key) or {})

        settings = option("pulumi")
        masters = opts.get("master_list") or opts.get("master") or []
        reachable = (name for name in ([masters] if isinstance(masters, str) else masters) if not _LOOPBACK.match(name))
        key_file = Path(opts["pki_dir"], "minion.pem")
        # Embedded Salt has no pillar or config but its settings.
        context = cls(
            settings,
            salt,
            lambda key: settings.get(key) or option(key),
            key_file.read_bytes,
            tuple(reachable),
            opts=opts,
        )
        proxy = opts.get("proxy")
        driver = str(proxy.get("proxytype")).partition(PROXY_PREFIX)[2] if isinstance(proxy, Mapping) else ""
        # Salt copies the pillar into a proxy's config once, at its start. A new password is only in the pillar.
        return context._only(driver, pillar.get("proxy") or proxy) if driver else context

    @property
    def endpoints(self) -> Mapping[str, Mapping[str, Any]]:
        found = self.settings.get("endpoints") or {}
        if not (isinstance(found, Mapping) and all(isinstance(given, Mapping) for given in found.values())):
            raise HostError(Code.INVALID, "pulumi:endpoints must map each name to its settings")
        return {str(name): given for name, given in found.items()}

    def at_endpoint(self, name: str) -> "MinionContext":
        if name not in self.endpoints:
            raise HostError(
                Code.INVALID, f'the minion has no "{name}" under pulumi:endpoints. {nearest(name, self.endpoints)}'
            )
        return self._only(str(self.endpoints[name].get("driver")), self.endpoints[name])

    def _only(self, driver: str, settings: Any) -> "MinionContext":
        return replace(self, settings={**self.settings, driver: settings}, only_driver=driver)

    @property
    def state_folder(self) -> Path:
        return state_folder_of(self.settings)

    @property
    def memory_ratio(self) -> float:
        ratio = self.settings.get("memory_ratio", 1)
        if not isinstance(ratio, int | float) or ratio < 0:
            raise HostError(Code.INVALID, "pulumi:memory_ratio must be a number, such as 0.9")
        return ratio


def state_folder_of(settings: Mapping[str, Any]) -> Path:
    given = Path(settings.get("state_dir") or default_state_folder())
    # The first release took "~" for the name of a folder, which may hold records.
    return given if given.exists() else Path(os.path.expanduser(given))


def default_state_folder() -> Path:
    if os.name == "posix" and os.geteuid() == 0:
        return Path("/var/lib/pulumi-salt")
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "pulumi-salt")


def fingerprint(location: str) -> str:
    """Tells this machine, and the place on it where things are kept, from another of the same name."""
    try:
        machine = Path("/etc/machine-id").read_text().strip()
    except OSError:
        machine = ""
    return file_name(f"{machine or socket.gethostname()} {location}")


def machine_threads() -> int:
    return os.cpu_count() or 1


def machine_memory() -> int:
    """In MiB."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 1024**2
