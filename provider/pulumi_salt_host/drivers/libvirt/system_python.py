"""Stands in for the module `libvirt`, and has the system's Python carry each call out."""

import io
import itertools
import os
import pickle
import subprocess
import threading
from concurrent.futures import Future
from typing import IO, Any, cast

from pulumi_salt_host.drivers.libvirt import system_python_server as server
from pulumi_salt_host.protocol.errors import Code, HostError

# The second is EL 8's.
PYTHONS = ("/usr/bin/python3", "/usr/libexec/platform-python")


class LibvirtError(Exception):
    def __init__(self, message: str, code: int | None) -> None:
        super().__init__(message)
        self._code = code

    def get_error_code(self) -> int | None:
        return self._code


class Remote:
    """An object in the other process, such as a connection or a domain."""

    def __init__(self, process: "_Process", number: int, answers: dict[str, str]) -> None:
        self._process = process
        self._number = number
        self._answers = answers

    def __getattr__(self, method: str) -> Any:
        if method == "rename":
            self._answers.pop("name", None)
        if answer := self._answers.get(method):
            return lambda: answer
        # Through self, which must not be released before the call has been sent.
        return lambda *arguments: self._process.call(self._number, method, *arguments)

    def __del__(self) -> None:
        self._process.released.append(self._number)


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: Any) -> int | None:
        return value._number if isinstance(value, Remote) else None


class _Unpickler(pickle.Unpickler):
    process: "_Process"

    def persistent_load(self, told: tuple[int, dict[str, str]]) -> Remote:
        return Remote(self.process, *told)


class _Process:
    def __init__(self, python: str) -> None:
        """Raises OSError or EOFError if that Python or its module is missing."""
        self.released: list[int] = []
        self._parent = os.getpid()
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[Any]] = {}
        self._sending = threading.Lock()
        self._has_ended = False
        self._child = subprocess.Popen(
            [python, "-I", server.__file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        try:
            self.constants: dict[str, Any] = self._receive()
        except EOFError:
            self._child.communicate()
            raise
        self._reader = threading.Thread(target=self._pass_answers_on, daemon=True)
        self._reader.start()

    def end(self) -> None:
        if self.is_usable:
            cast(IO[bytes], self._child.stdin).close()
            self._reader.join()
            cast(IO[bytes], self._child.stdout).close()

    @property
    def is_usable(self) -> bool:
        return self._parent == os.getpid() and not self._has_ended

    def call(self, target: int, method: str, *arguments: Any) -> Any:
        number, message = next(self._numbers), io.BytesIO()
        answer = self._waiting[number] = Future()
        with self._sending:
            released = [self.released.pop() for _ in range(len(self.released))]
            _Pickler(message, server.PICKLE_PROTOCOL).dump((number, target, method, arguments, released))
            try:
                if self._has_ended:
                    raise BrokenPipeError
                server.send(cast(IO[bytes], self._child.stdin), message.getvalue())
            except OSError:
                raise self._ended() from None
        return answer.result()

    def _receive(self) -> Any:
        unpickler = _Unpickler(io.BytesIO(server.receive(cast(IO[bytes], self._child.stdout))))
        unpickler.process = self
        return unpickler.load()

    def _pass_answer_on(self) -> None:
        number, result, error = self._receive()
        answer = self._waiting.pop(number)
        answer.set_exception(LibvirtError(*error)) if error else answer.set_result(result)

    def _pass_answers_on(self) -> None:
        try:
            while True:
                self._pass_answer_on()
        except EOFError:
            with self._sending:
                self._has_ended = True
            for answer in list(self._waiting.values()):
                answer.set_exception(self._ended())
            self._child.wait()

    @staticmethod
    def _ended() -> HostError:
        # No error of libvirt's, which some callers take for an answer.
        return HostError(Code.FAILED, "the system's Python, which makes the calls to libvirt, has ended; try again")


def _start() -> _Process:
    for python in PYTHONS:
        try:
            return _Process(python)
        except (OSError, EOFError):
            continue
    raise HostError(
        Code.NO_DRIVER,
        "neither Salt's Python there nor the system's has the module libvirt. Install the package python3-libvirt",
    )


class SystemLibvirt:
    libvirtError = LibvirtError
    virConnect = virDomain = Remote

    def __init__(self) -> None:
        self._starting = threading.Lock()
        self._is_used = False
        self._process = _start()
        vars(self).update(self._process.constants)

    def end_process(self) -> None:
        """Unless a job uses it, as one that is a thread of the minion may."""
        with self._starting:
            if not self._is_used:
                self._process.end()

    def open(self, uri: str) -> Any:
        with self._starting:
            self._is_used = True
            if not self._process.is_usable:
                self._process = _start()
        return self._process.call(server.MODULE, "open", uri)
