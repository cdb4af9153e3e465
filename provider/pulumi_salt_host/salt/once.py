"""A write runs once and in time, however often and however late its request arrives."""

import hashlib
import zlib
from collections.abc import Callable
from contextlib import suppress

from cryptography.exceptions import InvalidTag

from pulumi_salt_host.protocol.clock import require_in_time
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import Item, Outcome, as_failure
from pulumi_salt_host.protocol.wire import Seal
from pulumi_salt_host.salt.spool import Spool


def run_once(item: Item, spool: Spool, run: Callable[[], Outcome]) -> Outcome:
    """A failure is kept too, or a copy could succeed after the provider has reported it."""
    if "deadline" not in item:
        return run()
    # Only the sealed request has the id.
    seal = Seal(hashlib.sha256(f"outcome of {item['id']}".encode()).digest())
    try:
        with spool.locked(item["id"]):
            with suppress(HostError, ValueError, InvalidTag, zlib.error):
                earlier: Outcome = seal.open(spool.get(item["id"]))
                return earlier
            require_in_time(item["deadline"])
            outcome = run()
            if "failure" not in outcome or outcome["failure"]["code"] not in (Code.EXPIRED, Code.SHARED):
                # The guest's record still knows its last request.
                with suppress(OSError):
                    spool.put(item["id"], seal.close(outcome))
            return outcome
    except HostError as error:
        return {"failure": as_failure(error)}
    except OSError as error:
        return {"failure": as_failure(HostError(Code.FAILED, f"pulumi-salt cannot use Salt's cache folder: {error}"))}
