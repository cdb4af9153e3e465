"""Operations on Images. Listing, confirming and deleting them are those of every object."""

import base64
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.guests.driver import Driver, Guest
from pulumi_salt_host.guests.image_store import ImageStore, as_source
from pulumi_salt_host.guests.kept_images import KIND, KeptImages, required_id
from pulumi_salt_host.guests.locking import existing_guest, found_guest
from pulumi_salt_host.guests.objects import object_lock
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.image_ids import ImageId
from pulumi_salt_host.protocol.images import DeclaredImage, Keeper, KeptImage, Loan
from pulumi_salt_host.protocol.objects import ObjectView
from pulumi_salt_host.protocol.operations import reads, writes
from pulumi_salt_host.storage.carried_files import CarriedFile
from pulumi_salt_host.storage.image_cache import reservation

# Each page of a request is a job, and all must arrive before its deadline.
PART_BYTES = 256 * 1024


def _images(driver: Driver, task: Task) -> KeptImages:
    handler = driver.objects(KIND, task)
    assert isinstance(handler, KeptImages)
    return handler


@contextmanager
def _writing(images: KeptImages, task: Task, object_id: str, keeper: Keeper) -> Iterator[None]:
    """No guest can have the id of one that is unconfirmed, so what an earlier create has left is deleted."""
    with task.lock(f"{KIND} of {keeper['owner']}", "waiting for an earlier create of this image"):
        for left in set(images.unconfirmed(keeper["owner"])) - {object_id}:
            images.delete(left)
        with object_lock(task, KIND, object_id), as_source():
            is_new = images.notes.load(object_id) is None
            try:
                yield
            except Exception:
                with suppress(HostError):
                    if is_new:
                        images.delete(object_id)
                raise


def _view(images: KeptImages, object_id: str) -> ObjectView:
    return images.view(object_id, images.all()[object_id])


def _pool_of_golden_image(store: ImageStore, guest: Guest, image_format: str, pool: str | None, is_kept: bool) -> str:
    """A host that only hands it on to others need not have its pool."""
    usual = store.pool_of_guest(guest)
    return store.own_pool(image_format, pool, usual) if is_kept else store.own_pool(image_format, None, pool, usual)


@reads
def validate_image(driver: Driver, task: Task, image_format: str, declared: DeclaredImage, has_pool: bool) -> None:
    """Without `has_pool` the pool is unknown, or an earlier step of the run makes it."""
    store, checksum = _images(driver, task).store, declared.get("checksum")
    with as_source():
        least = store.probe(declared["source"], checksum).stored if "source" in declared else 0
    if has_pool:
        is_there = checksum and any(store.cache.verified(checksum))
        store.require_room(store.own_pool(image_format, declared.get("storagePool")), 0 if is_there else least)


@reads
def validate_golden_image(
    driver: Driver,
    task: Task,
    image_format: str,
    guest_id: str,
    is_as_it_will_be: bool,
    pool: str | None,
    has_pool: bool,
) -> None:
    """`validate_image` judges a pool that the program names."""
    store, guest = _images(driver, task).store, found_guest(driver, task, guest_id)
    store.check_guest(guest, is_as_it_will_be)
    if has_pool:
        place = _pool_of_golden_image(store, guest, image_format, pool, is_kept=False)
        store.require_room(place, store.room_for_guest(guest))


@writes
def create_image(
    driver: Driver,
    task: Task,
    key: str,
    image_format: str,
    declared: DeclaredImage,
    keeper: Keeper,
    guest_id: str | None,
    is_kept: bool,
) -> ObjectView:
    """On the first of its hosts, where it gets its id."""
    images = _images(driver, task)
    store, object_id, pool = images.store, images.note_id(key), declared.get("storagePool")
    kept: DeclaredImage = {**declared}
    # The id has both of its sums.
    checksum = kept.pop("checksum", None)
    with _writing(images, task, object_id, keeper):
        images.delete(object_id)
        images.enter(object_id, keeper, kept)
        if guest_id:
            with existing_guest(driver, task, guest_id, despite_move=False) as guest:
                store.check_guest(guest, is_as_it_will_be=False)
                usual = store.pool_of_guest(guest)
                copy = store.take(guest, _pool_of_golden_image(store, guest, image_format, pool, is_kept), object_id)
        else:
            usual, copy = None, store.fetch(declared["source"], checksum, store.own_pool(image_format, pool), object_id)
        images.hold(object_id, copy)
        made = ImageId.of(image_format, key, copy["sums"])
        images.enter(object_id, keeper, kept, imageId=str(made), size=copy["size"], guestPool=usual)
        view = _view(images, object_id)
        return {**view, "facts": {**view["facts"], "warnings": task.notes}}


@writes
def keep_image(driver: Driver, task: Task, image: KeptImage, keeper: Keeper, loan: Loan | None) -> ObjectView:
    """Whether the host keeps it already or not."""
    images = _images(driver, task)
    object_id = images.note_id(required_id(image["id"]).key)
    with _writing(images, task, object_id, keeper):
        images.enter(object_id, keeper, image["declared"], imageId=image["id"], size=image["size"])
        images.keep(object_id, image, loan)
        return _view(images, object_id)


@writes
def reserve_image(
    driver: Driver, task: Task, image: str, source: str | None, disk_pool: str | None, token: str, loan: Loan | None
) -> int:
    """A copy for a disk that is about to be made. Returns the image's size."""
    store = _images(driver, task).store
    return store.provide(required_id(image), source, loan, store.pool_for(disk_pool), token)["size"]


@writes
def end_reservation(driver: Driver, task: Task, token: str) -> None:
    _images(driver, task).store.let_go(reservation(token))


@writes
def tell_image_source(driver: Driver, task: Task, image: str) -> str:
    """In clear, and so not for those who may only read."""
    images = _images(driver, task)
    note = images.notes.load(images.note_id(required_id(image).key))
    if not note or "source" not in note["properties"]:
        raise HostError(Code.ABSENT, "the host no longer keeps the image. Run `pulumi refresh`")
    return str(note["properties"]["source"])


@reads
def lend_image(driver: Driver, task: Task, image: str) -> Loan | None:
    """Any whole copy, also one that only a disk keeps."""
    return _images(driver, task).store.loan_of(required_id(image))


@writes
def read_image_part(driver: Driver, task: Task, image: str, offset: int) -> str:
    """Like its source, not for those who may only read."""
    if not (loan := lend_image(driver, task, image)):
        raise HostError(Code.ABSENT, "the host no longer has a whole copy of the image")
    with open(loan["path"], "rb") as file:
        file.seek(offset)
        return base64.b64encode(file.read(PART_BYTES)).decode()


@writes
def write_image_part(driver: Driver, task: Task, name: str, offset: int, content: str) -> None:
    CarriedFile(driver.context.state_folder, name).write(offset, base64.b64decode(content))
