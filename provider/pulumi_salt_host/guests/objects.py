"""Operations on the objects that guests stand on. `kind` is the name of the resource, such as `Network`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from pulumi_salt_host.core import objects
from pulumi_salt_host.core.noted_objects import NotedObjects
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.guests.driver import Driver
from pulumi_salt_host.protocol.concealing import secret_paths_after
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.objects import ObjectList, ObjectVerdict, ObjectView
from pulumi_salt_host.protocol.operations import reads, require_known, writes
from pulumi_salt_host.protocol.words import described, stack_of

Wanted = dict[str, Any]
"""An object's properties, with `secretPaths`."""


def object_lock(task: Task, kind: str, object_id: str) -> AbstractContextManager[None]:
    """It is taken before any guest's."""
    return task.lock(f"{kind} {object_id}", "waiting for another operation on this resource")


def _handler(driver: Driver, task: Task, kind: str, wanted: Wanted) -> NotedObjects[Any]:
    handler = driver.objects(kind, task)
    require_known({name: value for name, value in wanted.items() if name != "secretPaths"}, handler.properties_type)
    return handler


def _live(handler: NotedObjects[Any], object_id: str) -> Any:
    """None only if it is known to be absent."""
    live = handler.get(object_id)
    if live is None and object_id in handler.unreadable:
        raise HostError(Code.FAILED, handler.unreadable[object_id])
    return live


def _required(handler: NotedObjects[Any], object_id: str) -> Any:
    return _live(handler, object_id) or objects.read(handler, object_id)


def _change(handler: NotedObjects[Any], object_id: str, wanted: Wanted, unset: Sequence[str]) -> tuple[Any, Any]:
    """What is live, and the whole that takes its place."""
    live = _required(handler, object_id)
    secret = secret_paths_after(live["secretPaths"], {*wanted, *unset}, wanted.get("secretPaths", []))
    whole: Wanted = {name: live[name] for name in live if name not in unset} | wanted | {"secretPaths": secret}
    if whole["name"] != live["name"]:
        objects.require_free(handler, whole["name"], object_id)
    return live, whole


def _update(handler: NotedObjects[Any], object_id: str, wanted: Wanted, unset: Sequence[str], may_stop: bool) -> None:
    live, whole = _change(handler, object_id, wanted, unset)
    if (interrupted := handler.validate_update(object_id, live, whole)) and not may_stop:
        raise HostError(
            Code.ABOVE_CEILING,
            f"the preview said LIVE, but this would now cut {', '.join(interrupted)} off. Nothing was changed. "
            "Run `pulumi refresh`, then preview again",
        )
    handler.update(object_id, live, whole)


def _in_use(handler: NotedObjects[Any], owner: str, wanted: Wanted) -> str | None:
    """One from a create that was cut short, which a guest has found by its name since."""
    left = handler.unconfirmed(owner)
    return next((key for key in left and handler.named(wanted["name"]) if key in left and handler.users(key)), None)


@reads
def list_objects(driver: Driver, task: Task, kind: str) -> ObjectList:
    handler = driver.objects(kind, task)
    notes = handler.notes.all()
    return {
        "machine": driver.host_fingerprint,
        "driver": driver.name,
        "objects": {key: handler.view(key, live) for key, live in handler.all().items()},
        "unreadable": handler.unreadable,
        "movedTo": {key: note["movedTo"] for key, note in notes.items() if "movedTo" in note},
        "noted": list(notes),
    }


@reads
def validate_new_object(
    driver: Driver, task: Task, kind: str, owner: str, wanted: Wanted, in_place_of: str | None = None
) -> ObjectVerdict:
    """`in_place_of` is deleted first."""
    handler = _handler(driver, task, kind, wanted)
    if in_place_of:
        handler.require_unused(in_place_of)
    handler.leaving = {*handler.unconfirmed(owner), *filter(None, [in_place_of])}
    objects.require_free(handler, wanted["name"], *handler.leaving)
    handler.validate(wanted)
    return {"interrupted": [], "warnings": task.notes}


@reads
def validate_object_update(
    driver: Driver, task: Task, kind: str, object_id: str, wanted: Wanted, unset: Sequence[str]
) -> ObjectVerdict:
    handler = _handler(driver, task, kind, wanted)
    interrupted = handler.validate_update(object_id, *_change(handler, object_id, wanted, unset))
    return {"interrupted": interrupted, "warnings": task.notes}


@writes
def create_object(driver: Driver, task: Task, kind: str, object_id: str, owner: str, wanted: Wanted) -> ObjectView:
    """It stays unconfirmed, and may have another id than the one that is offered."""
    handler = _handler(driver, task, kind, wanted)
    with (
        task.lock(f"{kind} of {owner}", "waiting for an earlier create of this resource"),
        task.lock(f"{kind} {driver.host_fingerprint} {wanted['name']}", "waiting for another create of that name"),
    ):
        # The resource's own id is there after an update that added this host, and was cut short.
        is_there = not handler.note(object_id).get("unconfirmed") and handler.get(object_id) is not None
        if not (earlier := object_id if is_there else _in_use(handler, owner, wanted)):
            for left in handler.unconfirmed(owner):
                handler.delete(left)
            return handler.view(object_id, objects.create(handler, object_id, owner, wanted))
        with object_lock(task, kind, earlier):
            _update(handler, earlier, wanted, (), may_stop=False)
            return handler.view(earlier, _required(handler, earlier))


@writes
def confirm_object(driver: Driver, task: Task, kind: str, object_id: str) -> None:
    notes = driver.objects(kind, task).notes
    with object_lock(task, kind, object_id):
        if (note := notes.load(object_id)) is None:
            raise HostError(
                Code.CONFLICT, "another run of this stack has created this resource again; let that run finish"
            )
        note.pop("unconfirmed", None)
        notes.save(note)


@writes
def update_object(
    driver: Driver,
    task: Task,
    kind: str,
    object_id: str,
    owner: str,
    wanted: Wanted,
    unset: Sequence[str],
    may_interrupt: bool,
) -> ObjectView:
    handler = _handler(driver, task, kind, wanted)
    with object_lock(task, kind, object_id):
        _update(handler, object_id, wanted, unset, may_interrupt)
        handler.notes.save({**handler.note(object_id), "owner": owner, "unconfirmed": False})
        return handler.view(object_id, _required(handler, object_id))


@writes
def delete_object(driver: Driver, task: Task, kind: str, object_id: str, machine: str, stacks: Sequence[str]) -> None:
    """`stacks` are the names that the asking stack has had."""
    handler = driver.objects(kind, task)
    with object_lock(task, kind, object_id):
        note = handler.note(object_id)
        if "movedTo" in note:
            raise HostError(Code.MOVING, f'the {handler.noun} has moved to "{note["movedTo"]}"', note["movedTo"])
        if _live(handler, object_id) is None and machine != driver.host_fingerprint:
            raise HostError(
                Code.CONFLICT,
                f"the machine that answers under this host's name is not the one that had the {handler.noun}. "
                "Reconnect that machine; if it is gone for good, run `pulumi state delete`",
            )
        if note["owner"] and stack_of(note["owner"]) not in stacks:
            raise HostError(
                Code.REFUSED,
                f"this resource belongs to {described(note['owner'])}, so it is not deleted. To forget it here, "
                "run `pulumi state delete`. If that stack has given it up, take it over with an update first",
            )
        objects.delete(handler, object_id)
