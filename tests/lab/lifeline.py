"""A pipe that carries the runner's signals to the command, whose process id the runner cannot see."""

import os
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence

from lab.namespaces import shell_exit_code

RELAYED = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
GRACE_SECONDS = 10
SI_KERNEL = 0x80


class Lifeline:
    def __init__(self) -> None:
        self._lab_end, self._runner_end = os.pipe()
        self._command: subprocess.Popen[bytes] | None = None
        self._starting_command = threading.Lock()
        # From now on, so that none is missed before `relay_until_exit` waits for it.
        signal.pthread_sigmask(signal.SIG_BLOCK, {*RELAYED, signal.SIGCHLD})

    def relay_until_exit(self, lab_pid: int) -> int:
        """In the runner: passes signals on until the lab has ended, and returns its exit code."""
        while True:
            received = signal.sigwaitinfo({*RELAYED, signal.SIGCHLD})
            ended, status = os.waitpid(lab_pid, os.WNOHANG)
            if ended:
                return shell_exit_code(os.waitstatus_to_exitcode(status))
            # The terminal gave the command its Ctrl-C already, and a second one means "kill" to Pulumi.
            typed = received.si_code == SI_KERNEL and received.si_signo != signal.SIGHUP
            if received.si_signo in RELAYED and not typed:
                os.write(self._runner_end, bytes([received.si_signo]))

    def watch(self) -> None:
        """In the lab: starts to obey the runner."""
        threading.Thread(target=self._obey, daemon=True).start()

    def run(self, command: Sequence[str], environment: Mapping[str, str]) -> int:
        """In the lab: runs the command, which from now on decides what a signal means."""
        with self._starting_command:
            for number in RELAYED:
                # A handler, since the command would inherit SIG_IGN.
                signal.signal(number, lambda *_: None)
            self._command = subprocess.Popen(command, env=environment)
        return shell_exit_code(self._command.wait())

    def _obey(self) -> None:
        while message := os.read(self._lab_end, 1):
            number = message[0]
            with self._starting_command:
                if self._command is None:
                    os._exit(128 + number)
                self._command.send_signal(number)
            if number in (signal.SIGHUP, signal.SIGTERM):
                threading.Timer(GRACE_SECONDS, os._exit, [128 + number]).start()
