"""An instance's engine, as a service of its guest. All but the service's unit lies on the volume."""

import re
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import IO, ClassVar

from pulumi_salt_host.core import programs
from pulumi_salt_host.core.files import write_file
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.databases.catalog import Catalog
from pulumi_salt_host.plan.databases import memory_settings
from pulumi_salt_host.protocol.databases import DATA_FOLDER, KeptServer, Source
from pulumi_salt_host.protocol.errors import Code, HostError

FOLDER = Path(DATA_FOLDER)
DATA, CONFIG = FOLDER / "data", FOLDER / "server.conf"
CERTIFICATE, KEY, SOURCE_CA = FOLDER / "server.crt", FOLDER / "server.key", FOLDER / "source-ca.crt"
SERVICE = "database.service"
_UNIT = Path("/etc/systemd/system", SERVICE)
_UNIT_TEXT = """[Unit]
Description=The database instance that pulumi-salt manages
After=network.target
RequiresMountsFor={folder}
AssertDirectoryNotEmpty={data}

[Service]
User={account}
{lines}
Restart=on-failure
RestartSec=5
TimeoutStopSec=infinity
LimitNOFILE=65536

[Install]
WantedBy=multi-user.target
"""


def _text_of(path: Path) -> str | None:
    with suppress(FileNotFoundError):
        return path.read_bytes().decode(errors="replace")
    return None


def complaints(log: str) -> str:
    """An engine's errors, without its times, its small talk and the temporary file that it was given."""
    lines = re.findall(r"(?:LOG: |FATAL: |HINT: |DETAIL: |\[ERROR\](?: \S+:)?) (.*)", log)
    lines = [
        re.sub(r' in file ".*', "", line) for line in lines if not re.search('configuration file "|Aborting', line)
    ]
    return "; ".join(line.rstrip(".") for line in lines) or log


class Server(ABC):
    account: ClassVar[str]
    stock_units: ClassVar[tuple[str, ...]]
    """The package's own services, which would take the port."""

    def __init__(self, kept: KeptServer, task: Task) -> None:
        self.kept = kept
        self.task = task

    @staticmethod
    @abstractmethod
    def installed() -> list[str]:
        """The major versions, the newest last."""

    @staticmethod
    @abstractmethod
    def package(version: str | None) -> str: ...

    @property
    @abstractmethod
    def catalog(self) -> Catalog: ...

    @abstractmethod
    def service_lines(self) -> list[str]: ...

    @abstractmethod
    def own_settings(self) -> dict[str, str]: ...

    @abstractmethod
    def config_text(self, settings: Mapping[str, str]) -> str: ...

    def other_files(self) -> dict[Path, str]:
        return {SOURCE_CA: source["at"]["caCertificate"]} if (source := self.kept["source"]) else {}

    @abstractmethod
    def check_config(self, path: Path) -> None:
        """It lies in a folder that the engine may write."""

    @abstractmethod
    def initialize(self) -> None: ...

    @abstractmethod
    def live_settings(self) -> dict[str, str]: ...

    @abstractmethod
    def needing_restart(self, names: Collection[str]) -> list[str]: ...

    def forget_overrides(self, names: Collection[str]) -> None:  # noqa: B027
        """Those made by hand that would outlast a restart."""

    @abstractmethod
    def reload(self, changed: Mapping[str, str | None]) -> None:
        """The certificate and the files too. None goes back to the engine's default."""

    @abstractmethod
    def dumping(self) -> AbstractContextManager[IO[bytes]]:
        """All of its databases and users, as SQL."""

    @abstractmethod
    def load(self, dump: Iterable[bytes], version: str) -> None: ...

    @abstractmethod
    def admit(self, user: str, password: str) -> None:
        """Lets a replica follow."""

    @abstractmethod
    def dismiss(self, user: str) -> None: ...

    @abstractmethod
    def copy_source(self, source: Source) -> None:
        """Into its empty data folder."""

    def follow(self, source: Source) -> None:  # noqa: B027
        """Beyond what its config says."""

    @abstractmethod
    def is_following(self) -> bool: ...

    @abstractmethod
    def promote(self) -> None: ...

    def all_settings(self) -> dict[str, str]:
        kept = self.kept
        return memory_settings(kept["engine"], kept["memory"]) | self.own_settings() | kept["settings"]

    def changed_by_hand(self) -> dict[str, str]:
        live = self.live_settings()
        return {name: live[name] for name, value in self.kept["observed"].items() if live.get(name, value) != value}

    def check_settings(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            shutil.chown(folder, self.account)
            self.put(path := Path(folder, "settings"), self.config_text(self.all_settings()))
            try:
                self.check_config(path)
            except HostError as error:
                raise HostError(
                    Code.INVALID, f"settings: {complaints(error.message)}. Correct or remove that setting"
                ) from None

    def put(self, path: Path, text: str) -> None:
        if _text_of(path) != text:
            write_file(path, text.encode())
        shutil.chown(path, self.account, self.account)

    def write_files(self, settings: Mapping[str, str]) -> None:
        for path, text in self._files(settings).items():
            self.put(path, text)
        if _text_of(_UNIT) != self._unit_text():
            write_file(_UNIT, self._unit_text().encode(), 0o644)
            programs.run("systemctl", "daemon-reload")
        if self.state("UnitFileState") != "enabled":
            programs.run("systemctl", "enable", SERVICE)

    def has_its_files(self) -> bool:
        files = self._files(self.kept["applied"]) | {_UNIT: self._unit_text()}
        return all(_text_of(path) == text for path, text in files.items()) and self.state("UnitFileState") == "enabled"

    def state(self, name: str = "ActiveState") -> str:
        return programs.run("systemctl", "show", "--value", "--property", name, SERVICE)

    def stop(self) -> None:
        if self.state("LoadState") == "loaded":
            self.task.report("stopping the database engine")
            programs.run("systemctl", "stop", SERVICE)

    def start(self, settings: Mapping[str, str]) -> None:
        """Recovery after a crash takes as long as it takes."""
        self.write_files(settings)
        programs.run("systemctl", "start", SERVICE)
        catalog = self.catalog
        self.task.wait(
            "starting the database engine",
            lambda: catalog.answers() or self.state() != "active",
            float("inf"),
            harmless=True,
        )
        if self.state() != "active":
            log = programs.run("journalctl", "--unit", SERVICE, "--lines", "8", "--output", "cat")
            self.stop()
            raise HostError(Code.FAILED, f"the database engine did not start. The end of its log:\n{log}")

    def _files(self, settings: Mapping[str, str]) -> dict[Path, str]:
        return {CONFIG: self.config_text(settings)} | self.other_files()

    def _unit_text(self) -> str:
        return _UNIT_TEXT.format(folder=FOLDER, data=DATA, account=self.account, lines="\n".join(self.service_lines()))
