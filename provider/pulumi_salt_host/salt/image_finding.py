"""What a minion tells of Images before the provider knows which driver they are for."""

from pulumi_salt_host.core.context import MinionContext
from pulumi_salt_host.core.notes import FileNotes
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.guests.image_store import as_source
from pulumi_salt_host.guests.kept_images import KIND, image_in
from pulumi_salt_host.protocol.images import FoundImage
from pulumi_salt_host.protocol.operations import reads
from pulumi_salt_host.storage.image_probing import format_of


@reads
def find_images(context: MinionContext, task: Task) -> list[FoundImage]:
    """Also those that it keeps for its endpoints, which are not asked."""
    folders = sorted(context.state_folder.glob(f"objects/*/{KIND}"))
    notes = (note for folder in folders for note in FileNotes(folder).all().values())
    return [{"image": image, "host": note["details"]["host"]} for note in notes if (image := image_in(note))]


@reads
def source_format(context: MinionContext, task: Task, source: str) -> str:
    with as_source():
        return format_of(source, context, task)
