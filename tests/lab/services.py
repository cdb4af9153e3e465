"""A daemon that tests may stop and start."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from lab.errors import LabError

START_SECONDS = 60
STOP_SECONDS = 10
LOG_LINES_SHOWN = 20


class Service:
    def __init__(
        self,
        command: Sequence[str],
        log: Path,
        is_ready: Callable[[], bool],
        pid_file: Path | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self._variables = variables or {}
        self._pid_file = pid_file
        self._log_start = 0
        self._command = command
        self._log = log
        self._is_ready = is_ready
        self._process: subprocess.Popen[bytes] | None = None
        self._changing = threading.RLock()

    @property
    def pid(self) -> int | None:
        return self._process and self._process.pid

    def output_since_start(self) -> str:
        return self._log.read_bytes()[self._log_start :].decode(errors="replace")

    def start(self) -> None:
        """Returns once the service answers."""
        with self._changing:
            self.launch()
            self.wait()

    def launch(self) -> None:
        """Returns at once."""
        with self._changing:
            if self._process is None or self._process.poll() is not None:
                self._process = self._launch()

    def wait(self, seconds: float = START_SECONDS) -> None:
        """Returns once the launched service answers."""
        with self._changing:
            deadline = time.monotonic() + seconds
            while not self._is_ready():
                if self._process.poll() is not None or time.monotonic() > deadline:
                    last_lines = self._log.read_text(errors="replace").splitlines()[-LOG_LINES_SHOWN:]
                    raise LabError("\n".join([f"{self._command[0]} did not start:", *last_lines]))
                time.sleep(0.02)

    def stop(self) -> None:
        """Returns once the daemon has exited. What it started, such as guests, lives on."""
        with self._changing:
            if self._process is None:
                return
            self._process.terminate()
            try:
                self._process.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                os.killpg(self._process.pid, signal.SIGKILL)
                self._process.wait()

    def kill(self) -> None:
        """With its process group, as a crash of its machine's service would. Guests have their own."""
        with self._changing:
            if self._process:
                os.killpg(self._process.pid, signal.SIGKILL)
                self._process.wait()

    def _launch(self) -> subprocess.Popen[bytes]:
        # Salt takes the file of a daemon that was killed for a sign that it still runs.
        if self._pid_file:
            self._pid_file.unlink(missing_ok=True)
        with self._log.open("ab") as log:
            self._log_start = log.tell()
            try:
                # In a session of its own, so that it still serves a command that tidies up after Ctrl-C.
                return subprocess.Popen(
                    self._command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd="/",
                    env={**os.environ, **self._variables},
                    start_new_session=True,
                )
            except FileNotFoundError:
                raise LabError(f"{self._command[0]} is not installed; run 'make setup'") from None
