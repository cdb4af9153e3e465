"""A handler for objects whose owner and secrets the hypervisor has no place for. Each object's id is a UUID."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, cast

from pulumi_salt_host.core.notes import Note, Notes, new_note
from pulumi_salt_host.core.objects import Handler, Properties
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.objects import ObjectView

_USERS_SHOWN = 10


class NotedObjects(Handler[Properties]):
    place = "host"
    properties_type: ClassVar[Any]
    """The TypedDict of its properties, so that a request with any other is refused."""
    remembered: ClassVar[tuple[str, ...]] = ()
    """The properties that are kept in the note. What `found` tells of one comes first."""

    def __init__(self, notes: Notes) -> None:
        self.notes = notes
        self.leaving: set[str] = set()
        """In a preview, the ids of those that are deleted before the new one is made. What they have is free."""
        self.unreadable: dict[str, str] = {}
        """By id: why `found` has left each out. Such an object is never taken to be absent."""

    @abstractmethod
    def found(self) -> Mapping[str, Properties]:
        """By id, read anew, whoever made them."""

    @abstractmethod
    def converge(self, object_id: str, live: Properties | None, wanted: Properties) -> None:
        """Makes or changes it, from whatever a write that was cut short has left. Its note exists by then."""

    @abstractmethod
    def remove(self, object_id: str) -> None:
        """Nothing uses it. It may be half made, or gone."""

    @abstractmethod
    def users(self, object_id: str) -> list[str]:
        """All that keeps it from being deleted, each as a message names it: `the guest "web1"`."""

    def validate_update(self, object_id: str, live: Properties, wanted: Properties) -> list[str]:
        """Refuses what `converge` would fail on, and returns the running guests that it would cut off."""
        return []

    def facts(self, object_id: str) -> dict[str, Any]:
        return {}

    def note(self, object_id: str) -> Note:
        return self.notes.load(object_id) or new_note(object_id)

    def all(self) -> dict[str, Properties]:
        notes = self.notes.all()
        return {key: self.whole(found, notes.get(key) or new_note(key)) for key, found in self.found().items()}

    def view(self, object_id: str, live: Properties) -> ObjectView:
        note = self.note(object_id)
        return {
            "id": object_id,
            "properties": {name: value for name, value in live.items() if name != "secretPaths"},
            "secretPaths": note["secretPaths"],
            "owner": note["owner"],
            "unconfirmed": note.get("unconfirmed", False),
            "facts": self.facts(object_id),
        }

    def unconfirmed(self, owner: str) -> list[str]:
        return [key for key, note in self.notes.all().items() if note.get("unconfirmed") and note["owner"] == owner]

    def create(self, object_id: str, owner: str, wanted: Properties) -> None:
        self._remember({**new_note(object_id), "owner": owner, "unconfirmed": True}, wanted)
        try:
            self.converge(object_id, None, wanted)
        except Exception:
            self.delete(object_id)
            raise

    def update(self, object_id: str, live: Properties, wanted: Properties) -> None:
        note = self.note(object_id)
        # The old secrets are there until the change has been made.
        note["secretPaths"] += [path for path in wanted["secretPaths"] if path not in note["secretPaths"]]
        self.notes.save(note)
        self.converge(object_id, live, wanted)
        self._remember(self.note(object_id), wanted)

    def delete(self, object_id: str) -> None:
        self.require_unused(object_id)
        self.remove(object_id)
        self.notes.forget(object_id)

    def require_unused(self, object_id: str) -> None:
        if users := self.users(object_id):
            more = f" and {len(users) - _USERS_SHOWN} more" if len(users) > _USERS_SHOWN else ""
            raise HostError(
                Code.IN_USE,
                f"the {self.noun} is not deleted, since {', '.join(users[:_USERS_SHOWN])}{more} "
                f"{'use' if len(users) > 1 else 'uses'} it; remove it there first",
            )

    def _remember(self, note: Note, wanted: Properties) -> None:
        note["secretPaths"] = wanted.get("secretPaths", [])
        note["properties"] = {name: wanted[name] for name in self.remembered if name in wanted}
        self.notes.save(note)

    @staticmethod
    def whole(found: Properties, note: Note) -> Properties:
        return cast(Properties, {**note["properties"], **found, "secretPaths": note["secretPaths"]})
