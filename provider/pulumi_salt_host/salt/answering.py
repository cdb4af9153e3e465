"""One Salt job: one request in, one envelope out."""

import itertools
import logging
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cryptography.exceptions import InvalidTag

from pulumi_salt_host import __version__
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import Report, as_failure
from pulumi_salt_host.protocol.wire import (
    EVENT_PREFIX,
    PROTOCOL,
    SHARED_PROTOCOL,
    Envelope,
    Event,
    Request,
    Seal,
    paginate,
)
from pulumi_salt_host.salt.batch import Perform, run_batch
from pulumi_salt_host.salt.spool import Spool

_log = logging.getLogger(__name__)


def own_part(request: Request | None, minion: str, is_own_process: bool) -> Request | None:
    """Of a job for several minions."""
    if not (isinstance(request, dict) and request.get("protocol") == SHARED_PROTOCOL and minion in request["each"]):
        return request
    own = request["each"][minion]
    # Salt repeats this very object in the job's return. The proxies in one process share it, and need their parts.
    if is_own_process:
        request["each"] = {minion: {"job": own["job"]}}
    return {**own, "protocol": PROTOCOL}


@dataclass(frozen=True)
class Answerer:
    perform: Perform
    private_key: Callable[[], bytes]
    spool: Spool
    emit: Callable[[str, Event], Any]
    wrong_key_cure: str = "Check that `salt-key --finger` on the master and `salt-call key.finger` on the minion agree"

    def answer(self, request: Request | None) -> Envelope:
        """Without a request it tells only its versions."""
        envelope: Envelope = {"protocol": PROTOCOL, "version": __version__}
        try:
            return envelope if request is None else {**envelope, **self._handle(request)}
        except HostError as error:
            return {**envelope, "failure": as_failure(error)}

    def _handle(self, request: Request) -> Envelope:
        if not isinstance(request, dict) or request.get("protocol") != PROTOCOL:
            raise HostError(
                Code.INCOMPATIBLE,
                f"its package, version {__version__}, speaks another protocol. Run `pulumi-salt install`",
            )
        if "keep" in request:
            self.spool.put(request["job"], request["keep"])
            return {}
        if "fetch" in request:
            return {"body": self.spool.get(request["fetch"])}

        body = "".join([*map(self.spool.get, request.get("follows", [])), request["body"]])
        try:
            seal = Seal.as_recipient(request["key"], self.private_key()) if "key" in request else Seal()
            items = seal.open(body)
        except (ValueError, InvalidTag, OSError) as error:
            raise HostError(
                Code.FAILED,
                f"it cannot open the request with its key ({error!r}). {self.wrong_key_cure}",
            ) from None
        numbers = itertools.count()

        def send(report: Report) -> None:
            pages, number = paginate(seal.close(report)), next(numbers)
            try:
                for index, page in enumerate(pages):
                    event: Event = {"report": number, "page": index, "pages": len(pages), "body": page}
                    self.emit(EVENT_PREFIX + request["job"], event)
            except Exception:
                _log.exception("cannot send an event; the job's return will carry its news")

        pages = paginate(seal.close(run_batch(items, self.perform, send, self.spool, request.get("quiet", 0))))
        if len(pages) == 1:
            return {"body": pages[0]}
        # Not by the job's id alone, which a repeat has too.
        names = [f"{request['job']}/{uuid.uuid4().hex}" for _ in pages]
        for name, page in zip(names, pages, strict=True):
            self.spool.put(name, page)
        return {"pages": names}
