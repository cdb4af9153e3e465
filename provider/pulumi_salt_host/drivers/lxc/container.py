"""One container's folder, and LXC's commands on it. Nothing here is cached."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pulumi_salt_host.core.programs import run
from pulumi_salt_host.drivers.lxc.config import Config
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import PowerState

_STATES: dict[str, PowerState] = {"STOPPED": "STOPPED", "FROZEN": "PAUSED", "FREEZING": "PAUSED"}
_CAUSES_SHOWN = 3
_FREEZE_TRIES, _FREEZE_SECONDS = 5, "5"
_READ_SECONDS = "10"
# When the log is full, LXC makes it the older of two.
_LOG_KEY, LOG, _LOG_BYTES = "lxc.console.logfile", "pulumi-salt-console.log", 1024**2


@dataclass(frozen=True)
class Container:
    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    def lxc(self, command: str, *arguments: str) -> str:
        return run(f"lxc-{command}", f"--lxcpath={self.folder.parent}", f"--name={self.name}", *arguments)

    def config(self) -> Config:
        return Config.read(self.folder / "config")

    @contextmanager
    def editing(self) -> Iterator[Config]:
        config = self.config()
        yield config
        config.write(self.folder / "config")

    def status(self) -> tuple[PowerState, int | None]:
        """With the id of its first process. One bad line hides a container from LXC, which is not its absence."""
        try:
            found = dict(re.findall(r"(\w+):\s+(\S+)", self.lxc("info", "--state", "--pid")))
            if not (self.folder / "config").is_file():
                raise HostError(Code.FAILED, "there is no such file")
        except HostError as error:
            raise HostError(Code.FAILED, f"LXC cannot load {self.folder}/config; mend it. {error.message}") from None
        return _STATES.get(found["State"], "RUNNING"), int(found["PID"]) if "PID" in found else None

    def power_state(self) -> PowerState:
        return self.status()[0]

    def start(self, paused: bool) -> None:
        state = self.power_state()
        if state == "STOPPED":
            self._boot()
        if paused:
            self.freeze()
        elif state == "PAUSED":
            self.lxc("unfreeze")

    def freeze(self) -> None:
        """On cgroup v1 a process that is forking can keep it half frozen, and lxc-freeze would wait for ever."""
        for _ in range(_FREEZE_TRIES):
            with suppress(HostError):
                run("timeout", _FREEZE_SECONDS, "lxc-freeze", f"--lxcpath={self.folder.parent}", f"--name={self.name}")
                return
            self.lxc("unfreeze")
        raise HostError(
            Code.TIMEOUT,
            "the container could not be frozen, and still runs; one of its processes may be stuck in the kernel",
        )

    def ask_to_stop(self) -> None:
        # It may be stopping already. Whoever asks watches the power state.
        with suppress(HostError):
            self.lxc("stop", "--nowait")

    def cut_power(self) -> None:
        try:
            self.lxc("stop", "--kill")
        except HostError:
            if self.power_state() != "STOPPED":
                raise

    def console_log(self) -> bytes:
        path = self.config().get(_LOG_KEY) or self.folder / LOG
        if not (parts := [part for part in (Path(f"{path}.1"), Path(path)) if part.is_file()]):
            raise HostError(
                Code.REFUSED, "the container keeps no log of its console; it gets one when the provider next starts it"
            )
        content = b""
        for part in parts:
            with suppress(FileNotFoundError), part.open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - _LOG_BYTES))
                content += file.read(_LOG_BYTES)
        return content

    def read_inside(self, path: str) -> str | None:
        """By its own programs, so that no link leads to a file of the host."""
        attach = ("lxc-attach", f"--lxcpath={self.folder.parent}", f"--name={self.name}", "--clear-env", "--")
        with suppress(HostError):
            return run("timeout", _READ_SECONDS, *attach, "head", "-c", "65536", path)
        return None

    def _logging(self) -> list[str]:
        """As options of one start, so that no rename, clone or snapshot has a line of its config to follow."""
        for name in (LOG, f"{LOG}.1"):
            (self.folder / name).unlink(missing_ok=True)
        settings = (f"{_LOG_KEY}={self.folder / LOG}", f"lxc.console.size={_LOG_BYTES}", "lxc.console.rotate=1")
        return [] if self.config().get(_LOG_KEY) else [f"--define={setting}" for setting in settings]

    def _boot(self) -> None:
        # Only its log has the cause.
        with tempfile.NamedTemporaryFile("r", errors="replace") as log:
            try:
                self.lxc("start", f"--logfile={log.name}", "--logpriority=ERROR", *self._logging())
            except HostError as error:
                causes = [line.strip().split(" - ", 2)[-1] for line in log if " ERROR " in line][:_CAUSES_SHOWN]
                raise HostError(Code.FAILED, f"LXC cannot start it: {'; '.join(causes) or error.message}") from None


def check_config(config: Config) -> None:
    with tempfile.TemporaryDirectory() as path:
        trial = Container(Path(path, "trial"))
        config.write(trial.folder / "config")
        try:
            trial.lxc("info", "--state")
        except HostError as error:
            raise HostError(Code.INVALID, f"lxcConfig: LXC refuses it; correct the line. {error.message}") from None
