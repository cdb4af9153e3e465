"""Holds a Salt job just before or after it writes a record, until a test has struck. See support/tripwires.py.

The lab's Salt daemons load this as they start, so the product needs no hooks.
"""

import base64
import http.client
import itertools
import json
import os
import re
import sys
import time
import zlib
from contextlib import suppress
from pathlib import Path

WIRES = Path(os.environ["LAB_TRIPWIRES"])
RECORDS = re.compile(r"/guests/[^/]+/[^/]+\.json$|/flavors\.json$|/(esxi-hosts|objects)/.*\.json$")
CARRIED = re.compile(rb"pulumiSalt\.record</key><value[^>]*>([^<]+)")
IN_METADATA = re.compile(rb'"pulumi-salt[^"]\d+": "([^"]+)"')


def count(wire):
    for number in itertools.count():
        with suppress(FileExistsError):
            (wire / f"write{number}").touch(exist_ok=False)
            return number
    return None


def lose_the_answer():
    """The job runs to its end, and nothing that it says arrives."""
    seal = sys.modules["pulumi_salt_host.protocol.wire"].Seal

    def close(self, content, original=seal.close):
        return "lost" if "progress" in content else os._exit(0) if "outcomes" in content else original(self, content)

    seal.close = close


def hold(wire):
    frame, steps = sys._getframe(), []
    while frame := frame.f_back:
        steps += [frame.f_code.co_name] if "pulumi_salt_host" in frame.f_code.co_filename else []
    (wire / "holding").write_text(json.dumps({"pid": os.getpid(), "steps": steps}))
    (wire / "holding").rename(wire / "held")
    while wire.exists() and not (wire / "released").exists():
        time.sleep(0.05)
    if (wire / "mute").exists():
        lose_the_answer()


def guarded(record, write):
    wire = next((wire for wire in WIRES.iterdir() if f'{wire.name}"' in record), None)
    number, side = json.loads((wire / "place").read_text()) if wire else (None, None)
    is_due = wire and count(wire) == number
    if is_due and side == "before":
        hold(wire)
    write()
    if is_due and side == "after":
        hold(wire)


def replace(source, target, *, original=os.replace, **options):
    if RECORDS.search(str(target)) and WIRES.exists():
        guarded(Path(source).read_text(), lambda: original(source, target, **options))
    else:
        original(source, target, **options)


def unlink(path, *, original=os.unlink, **options):
    """The deletion of an object that is no guest writes nothing, and removes its note last."""
    if "/objects/" in str(path) and RECORDS.search(str(path)) and WIRES.exists() and os.path.exists(path):
        guarded(Path(path).read_text(), lambda: original(path, **options))
    else:
        original(path, **options)


def request(self, method, url, body=None, *more, original=http.client.HTTPConnection.request, **options):
    if isinstance(body, bytes) and (found := CARRIED.search(body)) and WIRES.exists():
        record = zlib.decompress(base64.b64decode(found[1])).decode()
        guarded(record, lambda: original(self, method, url, body, *more, **options))
    else:
        original(self, method, url, body, *more, **options)


def send(self, data, original=http.client.HTTPConnection.send):
    """For Nova, whose client has a `request` of its own."""
    if isinstance(data, bytes) and (parts := IN_METADATA.findall(data)) and WIRES.exists():
        guarded(zlib.decompress(base64.b64decode(b"".join(parts))).decode(), lambda: original(self, data))
    else:
        original(self, data)


os.replace, os.unlink = replace, unlink
http.client.HTTPConnection.request, http.client.HTTPConnection.send = request, send
