"""A guest's `image` may be the id of an `Image` that only other hosts keep. The provider then brings what is needed."""

from collections.abc import Collection

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.protocol import image_ids
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.image_ids import ImageId
from pulumi_salt_host.protocol.images import ImageRequest

_CONTENTS = {
    image_ids.DISK: "a qcow2 or raw disk, which only libvirt can start",
    image_ids.VMDK: "a VMDK, which only libvirt and ESXi can start",
    image_ids.GOLDEN: "a golden image of a virtual machine, which only libvirt can start",
    image_ids.ARCHIVE: "a root file system, which only LXC can start",
}


def require_format(image: ImageId, formats: Collection[str]) -> None:
    if image.format not in formats:
        raise HostError(Code.INVALID, f"image: that Image is {_CONTENTS[image.format]}; give another")


def lacking(image: ImageId, pool: str | None) -> HostError:
    """Raise it before anything is changed."""
    request: ImageRequest = {"image": str(image), "needsCopy": True, "pool": pool}
    return HostError(Code.SHARED, "image: the host has no copy of that Image", request)


def told_size(image: ImageId, task: Task) -> int | None:
    return task.known.get("images", {}).get(str(image))


def unknown(image: ImageId) -> HostError:
    request: ImageRequest = {"image": str(image)}
    return HostError(Code.SHARED, "image: the host does not know that Image", request)
