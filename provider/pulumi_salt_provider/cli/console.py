"""`pulumi-salt console`: what a guest prints, or a picture of its screen."""

import base64
import codecs
import os
import sys
from pathlib import Path

from pulumi_salt_host.guests import console
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.terminal import plain_text, split_unfinished
from pulumi_salt_provider.cli.naming import named_guest
from pulumi_salt_provider.errors import ProviderError
from pulumi_salt_provider.transport.caller import Caller
from pulumi_salt_provider.transport.dispatcher import Dispatcher

# The host answers as soon as there is news, so a quiet guest costs few jobs.
_POLL_SECONDS = 20


def _print(text: str) -> None:
    sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "replace"))
    sys.stdout.flush()


async def _print_log(host: Caller, guest_id: str, follow: bool) -> None:
    decoder, unfinished, cursor = codecs.getincrementaldecoder("utf-8")("replace"), "", None
    while True:
        part = await host.call(console.read_console, guest_id, cursor, _POLL_SECONDS if follow else 0)
        written, unfinished = split_unfinished(unfinished + decoder.decode(base64.b64decode(part["content"])))
        text, cursor = plain_text(written), part["cursor"]
        if not follow:
            _print(text.removesuffix("\n") + "\n" if text else "")
            return
        _print(text)


def _save(picture: bytes, path: Path) -> None:
    try:
        # A screen may show secrets.
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(picture)
    except OSError as error:
        raise ProviderError(f"cannot write {path}: {error.strerror}") from None


async def show_console(dispatcher: Dispatcher, import_id: str, follow: bool, screenshot: Path | None) -> None:
    host, view = await named_guest(dispatcher, import_id)
    try:
        if screenshot:
            _save(base64.b64decode(await host.call(console.take_screenshot, view["id"])), screenshot)
        else:
            await _print_log(host, view["id"], follow)
    except HostError as error:
        if error.code is not Code.FORBIDDEN:
            raise
        reason = "a console may show secrets, so reading it needs the right to run pulumi_host.apply"
        raise ProviderError(f"{reason}: {error}") from None
