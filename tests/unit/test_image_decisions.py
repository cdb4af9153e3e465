"""An Image's id, what makes it another image, and the erasing of a minion key."""

import base64

import pytest

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.plan.unknowns import UNKNOWN
from pulumi_salt_host.protocol.concealing import conceal
from pulumi_salt_host.protocol.image_ids import ImageId, image_id, is_mirror
from pulumi_salt_host.protocol.keys import new_key_pair
from pulumi_salt_host.storage.erasing import erase_key
from pulumi_salt_provider.resources.image.changes import replacing
from pulumi_salt_provider.transport.caller import new_item

SHA256, SHA512, OTHER = f"sha256:{'a' * 64}", f"sha512:{'b' * 128}", f"sha256:{'c' * 64}"
IMAGE = ImageId.of("disk", "0123456789ab", [SHA256, SHA512])
FETCHED, GOLDEN = {"source": "/a"}, {"fromGuest": "web"}
DIGEST = conceal({"image": "/a"}, [["image"]], "key")["image"]
BLOCK = 4096


@pytest.mark.parametrize(
    ("wanted", "checksum", "expected"),
    [
        ({"image": str(IMAGE)}, SHA256, True),
        ({"image": str(IMAGE)}, SHA512, True),
        ({"image": str(IMAGE)}, OTHER, False),
        ({"image": str(IMAGE)}, None, False),
        ({"image": "/a", "imageChecksum": SHA256}, SHA256, True),
        ({"image": "/a"}, SHA256, False),
        ({"image": "/a"}, None, False),
        ({"imageChecksum": SHA256}, SHA256, False),
    ],
)
def test_which_image_is_sure_to_be_the_same(wanted, checksum, expected):
    assert is_mirror(wanted, checksum) == expected


def test_an_id_reads_back():
    assert (image_id(str(IMAGE)), image_id(str(IMAGE)[:-1]), image_id(UNKNOWN)) == (IMAGE, None, None)


@pytest.mark.parametrize(
    ("live", "given", "expected"),
    [
        (FETCHED, FETCHED, {}),
        (FETCHED, FETCHED | {"checksum": SHA512}, {}),
        (FETCHED, FETCHED | {"checksum": "https://sums"}, {}),
        (FETCHED, FETCHED | {"checksum": OTHER}, {"checksum": False}),
        (FETCHED, {"source": "/b", "checksum": SHA256}, {}),
        (FETCHED, {"source": "/b"}, {"source": False}),
        (FETCHED, {"source": "/b", "checksum": "https://sums"}, {"source": False}),
        (FETCHED, {"source": "/b", "checksum": UNKNOWN}, {"checksum": True}),
        (FETCHED, {"source": UNKNOWN}, {"source": True}),
        (FETCHED, {"source": UNKNOWN, "checksum": SHA256}, {}),
        (FETCHED, {"source": DIGEST}, {}),
        ({"source": DIGEST}, FETCHED, {}),
        ({"source": DIGEST}, {"source": "/b"}, {"source": False}),
        (FETCHED, GOLDEN, {"fromGuest": False}),
        (GOLDEN, GOLDEN, {}),
        (GOLDEN, {"fromGuest": UNKNOWN}, {"fromGuest": True}),
        (GOLDEN, FETCHED | {"checksum": SHA256}, {"source": False}),
    ],
)
def test_what_makes_another_image(live, given, expected):
    assert replacing(IMAGE, given, live) == expected


@pytest.fixture(scope="module")
def keys():
    return new_key_pair(2048), new_key_pair(2048)


def erased(tmp_path, content, public, private):
    (disk := tmp_path / "disk").write_bytes(content)
    reason = erase_key(str(disk), public, private, Task(new_item("", {}), tmp_path, print))
    return disk.read_bytes(), reason


@pytest.mark.parametrize("is_adopted", [False, True])
@pytest.mark.parametrize("start", [0, 8 * 1024**2 - BLOCK])
def test_a_key_is_erased_wherever_its_blocks_lie(tmp_path, keys, is_adopted, start):
    (private, public), (stranger, _) = keys
    encoded = base64.b64encode(private.encode())
    script = (b"x" * 3001 + b" echo " + encoded + b" | base64 -d").ljust(2 * BLOCK, b"\0")
    others = stranger.encode().ljust(BLOCK, b"\0") + base64.b64encode(stranger.encode()).ljust(BLOCK, b"\0")
    blocks = [
        script[:BLOCK],
        script[BLOCK:],
        others,
        script[BLOCK:],
        private.encode().ljust(BLOCK, b"\0"),
        script[:BLOCK],
    ]
    before = bytes(start) + b"".join(blocks)
    after, reason = erased(tmp_path, before, public, None if is_adopted else private)
    pieces = [text[at : at + 24] for text in (private.encode(), encoded) for at in range(100, len(text) - 80, 12)]
    assert (reason, [piece for piece in pieces if piece in after[start:] and piece not in others]) == (None, [])
    assert (len(after), others in after, after.count(b"x" * 3001), after.count(b"base64 -d")) == (
        len(before),
        True,
        2,
        2,
    )


def test_btrfs_is_left_as_it_is(tmp_path, keys):
    (private, public), _ = keys
    disk = private.encode().ljust(65536 + 0x40, b"\0") + b"_BHRfS_M"
    assert erased(tmp_path, disk, public, private) == (disk, "the disk has Btrfs")
