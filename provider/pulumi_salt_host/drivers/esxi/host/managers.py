"""The objects through which a host is configured."""

from typing import Any

from pulumi_salt_host.drivers.esxi.session import Session

_NAMES = (
    *("advancedOption", "dateTimeSystem", "firewallSystem", "hostAccessManager", "networkSystem"),
    *("serviceSystem", "virtualNicManager", "vsanSystem"),
)


class Managers:
    def __init__(self, session: Session) -> None:
        self.session = session
        self._found = session.read(session.host, *(f"configManager.{name}" for name in _NAMES))

    def __getitem__(self, name: str) -> Any:
        """None for one that the host lacks."""
        return self._found.get(f"configManager.{name}")

    def value(self, name: str, path: str) -> Any:
        return self.session.read(self[name], path).get(path)

    def items(self, name: str, path: str) -> list[Any]:
        return list(self.value(name, path) or ())
