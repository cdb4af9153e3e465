"""Each host's steps in a move. The manual's fleet.md has their order, and which host keeps a guest after a crash."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.guests import attachments, reservations, rollback, volume_moves
from pulumi_salt_host.guests.converge import Convergence
from pulumi_salt_host.guests.driver import Driver, Guest, Listens
from pulumi_salt_host.guests.locking import arrival_lock, existing_guest, guest_lock
from pulumi_salt_host.guests.operations import for_provider
from pulumi_salt_host.guests.records import Record, new_record
from pulumi_salt_host.plan.changes import Kind
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import Ceiling, Intent, MoveStatus, WriteResult
from pulumi_salt_host.protocol.operations import writes
from pulumi_salt_host.protocol.properties import GuestProperties
from pulumi_salt_host.protocol.wire import Seal


@contextmanager
def _maybe_guest(driver: Driver, task: Task, guest_id: str) -> Iterator[Guest]:
    with guest_lock(task, guest_id):
        yield driver.guest(driver.records.load(guest_id) or new_record(guest_id, driver.name), task)


def _owed_after_restart(guest: Guest, intent: Intent, ceiling: Ceiling) -> Record:
    """For the other host's record, so that the update which follows there awaits it."""
    state, wanted, record = guest.power_state(), intent["wanted"], guest.record
    if state == "STOPPED":
        return {}
    if ceiling["impact"] == "LIVE":
        reason = (
            "the preview said LIVE, but the guest is not stopped, although the stack's state says that it is, "
            "and a move would restart it"
        )
        raise HostError(Code.ABOVE_CEILING, f"{reason}. Nothing was changed. Run `pulumi refresh`, then preview again")
    settings = {name: value for name, value in wanted.items() if name in ("shutdownTimeout", "forceStop")}
    record["move"]["settings"] = cast(GuestProperties, settings)
    is_awaited = intent.get("rolled") or wanted.get("waitFor") or "minion" in record["properties"]
    return {"owedPower": state, "away": True, "unready": True} if is_awaited else {"owedPower": state}


@writes
def begin_move(
    driver: Driver, task: Task, guest_id: str, to: str, key: str | None, intent: Intent, ceiling: Ceiling
) -> dict[str, Any]:
    """The record holds the guest's secrets, so only the other host can open what this returns."""
    with existing_guest(driver, task, guest_id) as guest:
        intent = attachments.resolved(driver, task, intent, [guest_id], is_ahead=True)
        attachments.spare_volumes(driver, intent, ceiling, guest.record)
        Convergence(driver, guest, task, intent, ceiling).check()
        rollback.require_settled(record := guest.record)
        if (peer := record.get("move", {}).get("peer", to)) != to:
            raise HostError(
                Code.REFUSED,
                f'"{peer}" may still hold a copy of the guest from an unfinished move; '
                "bring that host back or, if it is gone for good, delete its minion key",
            )
        # What an attempt whose answer was lost left.
        if record.get("move", {}).get("isSource"):
            guest.migration.keep()
        record["move"] = {"peer": to, "isSource": True, "token": secrets.token_hex(8)}
        owed = _owed_after_restart(guest, intent, ceiling) if driver.declaration.rules[Kind.HOST].stops else {}
        volume_moves.pack(driver, task, guest)
        content = {
            "guest": guest.migration.describe(),
            "record": record | owed,
            "nics": guest.view()["properties"]["nics"],
        }
        driver.records.save(record)
        volume_moves.announce(driver, record)
        driver.records.forward(guest_id, to)
        seal, wrapped = Seal.for_recipient(key) if key else (Seal(), None)
        return {"key": wrapped, "body": seal.close(content)}


def _merged(sent: Record, previous: Record | None) -> Record:
    """A guest that was moved away by hand left its record behind, and got a poorer one there."""
    if not (previous and "instance" in previous["origin"] and "instance" not in sent["origin"]):
        return sent
    volumes = {volume["path"]: volume for volume in previous["volumes"] + sent["volumes"]}
    in_its_definition = cast(Record, {name: v for name, v in sent.items() if name in ("media", "domainXml", "devices")})
    return {
        **previous,
        **in_its_definition,
        "volumes": list(volumes.values()),
        "properties": {**previous["properties"], **sent["properties"]},
        "nics": previous["nics"] | sent["nics"],
        "secretPaths": previous["secretPaths"] + sent["secretPaths"],
    }


@writes
def receive_guest(driver: Driver, task: Task, guest_id: str, source: str, handover: dict[str, Any]) -> dict[str, Any]:
    seal = Seal.as_recipient(handover["key"], driver.context.private_key()) if handover["key"] else Seal()
    content = seal.open(handover["body"])
    sent: Record = content["record"]
    for name, reason in driver.declaration.host_problems({"nics": content["nics"]}, driver.describe()):
        raise HostError(Code.REFUSED, f"{name}: {reason}")
    with _maybe_guest(driver, task, guest_id) as here:
        earlier = here.record.get("move", {})
        if earlier.get("isSource") and earlier["token"] == sent["move"]["token"]:
            raise HostError(
                Code.REFUSED, "this host and the guest's old host share one state_dir; give each host its own"
            )
        if earlier and not earlier["isSource"] and not here.exists():
            _let_go(driver, here)
        previous = driver.records.load(guest_id)
        record: Record = {**_merged(sent, previous)}
        record["move"] = {"peer": source, "isSource": False, "token": sent["move"]["token"], "private": []}
        if previous:
            previous.pop("move", None)
            record["move"]["previous"] = previous
        route = driver.guest(record, task).migration.receive(content["guest"])
        volume_moves.announce(driver, record)
        return route


@writes
def send_guest(driver: Driver, task: Task, guest_id: str, route: dict[str, Any]) -> None:
    with _maybe_guest(driver, task, guest_id) as guest:
        move = guest.record.get("move", {})
        if move.get("token") != route["token"] or not move["isSource"]:
            raise HostError(Code.CONFLICT, "another run has begun to move the guest; let that run finish")
        # Or this is a repeat, and the provider will find what became of the first.
        if not move.get("wasSent"):
            guest.migration.send(route)


@writes
def take_guest(driver: Driver, task: Task, guest_id: str, token: str) -> None:
    """Beside `send_guest`, if the route says that this host listens."""
    with arrival_lock(task, guest_id):
        record = driver.records.load(guest_id) or {}
        move = record.get("move", {})
        if move.get("token") != token or move["isSource"]:
            raise HostError(Code.CONFLICT, "another run has begun to move the guest; let that run finish")
        if isinstance(migration := driver.guest(record, task).migration, Listens) and not move.get("hasWon"):
            migration.take()


@writes
def move_status(driver: Driver, task: Task, guest_id: str) -> MoveStatus:
    with _maybe_guest(driver, task, guest_id) as guest:
        if move := guest.record.get("move", {}):
            guest.migration.come_to_rest()
        has = guest.exists()
        return {
            "has": has,
            "isUp": has and guest.power_state() != "STOPPED",
            "peer": move.get("peer"),
            "isSource": move.get("isSource", False),
            "wasSent": move.get("wasSent", False),
            "hasWon": move.get("hasWon", False),
            "hasRun": move.get("hasRun", False),
            "isAsSent": bool(move) and guest.migration.is_as_sent(),
        }


def _let_go(driver: Driver, guest: Guest) -> None:
    volume_moves.let_go(driver, guest.record)
    guest.migration.let_go()
    if previous := guest.record["move"].get("previous"):
        driver.records.save(previous)
    else:
        driver.records.forget(guest.record["id"])


@writes
def let_go(driver: Driver, task: Task, guest_id: str, to: str) -> WriteResult:
    with _maybe_guest(driver, task, guest_id) as guest:
        if guest.record.get("move", {}).get("peer") == to:
            reservations.withdraw(driver, task, guest_id)
            _let_go(driver, guest)
    return {"notes": task.notes}


@writes
def keep_guest(driver: Driver, task: Task, guest_id: str, is_tidy: bool) -> WriteResult:
    """`is_tidy` says that the other host has let go. Until then each later write tries again."""
    with existing_guest(driver, task, guest_id) as guest:
        if "move" in guest.record:
            guest.migration.keep()
            volume_moves.unpack(driver, guest.record)
            driver.records.forward(guest_id, None)
            guest.record["move"]["hasWon"] = True
            if is_tidy:
                del guest.record["move"]
            driver.records.save(guest.record)
        return {"guest": for_provider(driver, guest.view(), guest.record), "notes": task.notes}
