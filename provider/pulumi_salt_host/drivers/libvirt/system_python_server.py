"""Runs in the system's Python, and calls libvirt for system_python.py. It ends when its input does.

That Python may be as old as 3.6, and sees nothing else of this package.
"""

import io
import itertools
import os
import pickle
import queue
import struct
import sys
import threading
from typing import IO, Any

PICKLE_PROTOCOL = 4
# The number that stands for the module itself.
MODULE = -1
_LENGTH = struct.Struct(">Q")


def send(pipe: "IO[bytes]", message: bytes) -> None:
    pipe.write(_LENGTH.pack(len(message)) + message)
    pipe.flush()


def receive(pipe: "IO[bytes]") -> bytes:
    def exactly(length: int) -> bytes:
        content = pipe.read(length)
        if len(content) < length:
            raise EOFError
        return content

    return exactly(_LENGTH.unpack(exactly(_LENGTH.size))[0])


def _serve() -> None:
    import libvirt

    libvirt.registerErrorHandler(lambda *_: None, None)
    objects, numbers, sending = {MODULE: libvirt}, itertools.count(), threading.Lock()
    calls: Any = queue.Queue()
    idle = threading.Semaphore(0)

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> Any:
            if type(value).__module__ != "libvirt":
                return None
            number = next(numbers)
            objects[number] = value
            # The handle itself has these, and a listing would otherwise cost two more calls for each guest.
            is_domain = isinstance(value, libvirt.virDomain)
            return number, {"UUIDString": value.UUIDString(), "name": value.name()} if is_domain else {}

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> Any:
            return objects[number]

    def answer(content: Any) -> None:
        message = io.BytesIO()
        Pickler(message, PICKLE_PROTOCOL).dump(content)
        with sending:
            send(sys.stdout.buffer, message.getvalue())

    def perform(number: int, target: Any, method: str, arguments: Any) -> None:
        try:
            answer((number, getattr(target, method)(*arguments), None))
        except libvirt.libvirtError as error:
            answer((number, None, (str(error), error.get_error_code())))
        except Exception as error:
            answer((number, None, (repr(error), None)))

    def work() -> None:
        while True:
            perform(*calls.get())
            idle.release()

    def take_call() -> None:
        number, target, method, arguments, released = Unpickler(io.BytesIO(receive(sys.stdin.buffer))).load()
        # Side by side, since a call may take as long as a migration.
        if not idle.acquire(blocking=False):
            threading.Thread(target=work).start()
        calls.put((number, objects[target], method, arguments))
        for each in released:
            del objects[each]

    answer({name: value for name, value in vars(libvirt).items() if name.startswith("VIR_")})
    while True:
        take_call()


if __name__ == "__main__":
    try:
        _serve()
    finally:
        os._exit(0)
