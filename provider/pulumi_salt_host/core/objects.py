"""What holds on a host for each kind of object that is no guest: names, secrecy, read-back and crash repair.

A new object is unconfirmed until its id is about to reach the engine. Only such an object is ever taken up or
removed by another create, and only by one of the same owner.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Generic, TypeVar, cast

from pulumi_salt_host.protocol.concealing import secret_paths_after
from pulumi_salt_host.protocol.errors import Code, HostError

Properties = TypeVar("Properties", bound=Mapping[str, Any])


class Handler(ABC, Generic[Properties]):
    """The objects of one kind in one place, locked for one task. Their properties hold `secretPaths` too."""

    place: str
    noun: str

    @abstractmethod
    def all(self) -> Mapping[str, Properties]:
        """By id, read anew."""

    def get(self, object_id: str) -> Properties | None:
        return self.all().get(object_id)

    def named(self, name: str) -> list[str]:
        """Their ids."""
        return [key for key, other in self.all().items() if other["name"] == name]

    @abstractmethod
    def unconfirmed(self, owner: str) -> list[str]:
        """Their ids. One may never have been made."""

    def validate(self, wanted: Properties) -> None:
        """Refuses what `create` would fail on, and changes nothing."""

    @abstractmethod
    def create(self, object_id: str, owner: str, wanted: Properties) -> None:
        """It marks the object as unconfirmed no later than it makes it."""

    @abstractmethod
    def update(self, object_id: str, live: Properties, wanted: Properties) -> None:
        """`wanted` is whole."""

    @abstractmethod
    def delete(self, object_id: str) -> None:
        """Also what is noted of one that does not exist."""


def read(handler: Handler[Properties], object_id: str) -> Properties:
    if (found := handler.get(object_id)) is None:
        raise HostError(Code.ABSENT, f"the {handler.place} no longer has this {handler.noun}. Run `pulumi refresh`")
    return found


def require_free(handler: Handler[Properties], name: str, *own: str | None) -> None:
    if any(key not in own for key in handler.named(name)):
        article = "an" if handler.noun[0] in "aeiou" else "a"
        raise HostError(Code.CONFLICT, f'name: the {handler.place} already has {article} {handler.noun} "{name}"')


def validate(handler: Handler[Properties], wanted: Properties, in_place_of: str | None = None) -> None:
    require_free(handler, wanted["name"], in_place_of)
    handler.validate(wanted)


def create(handler: Handler[Properties], object_id: str, owner: str, wanted: Properties) -> Properties:
    for left in handler.unconfirmed(owner):
        if left == object_id and handler.get(left) is not None:
            return read(handler, left)
        handler.delete(left)
    validate(handler, wanted)
    handler.create(object_id, owner, wanted)
    return read(handler, object_id)


def update(handler: Handler[Properties], object_id: str, wanted: Properties) -> Properties:
    live = read(handler, object_id)
    secret = secret_paths_after(live.get("secretPaths", []), wanted, wanted.get("secretPaths", []))
    whole = cast(Properties, {**live, **wanted, "secretPaths": secret})
    if whole["name"] != live["name"]:
        validate(handler, whole, object_id)
    handler.update(object_id, live, whole)
    return read(handler, object_id)


def delete(handler: Handler[Properties], object_id: str) -> None:
    handler.delete(object_id)
    if handler.get(object_id) is not None:
        raise HostError(
            Code.FAILED, f"the deletion reported success, but the {handler.place} still has the {handler.noun}"
        )
