"""Which inputs an Image can have, and which changes make it another image. Nothing here asks a host."""

from collections.abc import Iterator, Mapping
from typing import Any

from pulumi_salt_host.plan.common_rules import is_fetched
from pulumi_salt_host.plan.unknowns import UNKNOWN
from pulumi_salt_host.protocol.concealing import is_concealed, reveal
from pulumi_salt_host.protocol.image_ids import ImageId
from pulumi_salt_host.protocol.properties import GuestProperties

CONTENT = ("source", "fromGuest", "checksum")
WHERE = ("host", "target")


def problems(given: Mapping[str, Any], is_new: bool) -> Iterator[tuple[str, str]]:
    if ("source" in given) == ("fromGuest" in given):
        yield "source", "give source or fromGuest, and not both"
    if given.keys() >= {"fromGuest", "checksum"}:
        yield "checksum", "with fromGuest it is only an output; remove it"
    if given.keys() >= {*WHERE}:
        yield "host", "give host or target, and not both"
    source = given.get("source")
    if isinstance(source, str) and is_concealed(source) and is_new:
        yield (
            "source",
            "this value is a digest, which an import wrote in place of the secret source; give the URL or path itself",
        )
    elif isinstance(source, str) and not (is_fetched(source) or is_concealed(source)):
        yield (
            "source",
            "give an http://, https:// or salt:// URL, or an absolute path on the host. A disk on an ESXi datastore "
            "or an image in a cloud needs no Image: give it as the guest's image",
        )


def given_sum(given: Mapping[str, Any]) -> str | None:
    """A file of sums may change, so it is no part of the image's identity, as a checksum is."""
    checksum = given.get("checksum")
    return checksum if isinstance(checksum, str) and "://" not in checksum else None


def revealed(source: str, *guesses: object) -> str:
    known: list[GuestProperties] = [{"image": guess} for guess in guesses if isinstance(guess, str)]
    return reveal({"image": source}, *known)["image"]


def is_other_source(given: Mapping[str, Any], live: Mapping[str, Any]) -> bool:
    before, after = live.get("source", ""), given.get("source")
    return "source" in given and (not isinstance(after, str) or revealed(before, after) != revealed(after, before))


def replacing(image: ImageId, given: Mapping[str, Any], live: Mapping[str, Any]) -> dict[str, bool]:
    """The properties that make it another image, each with whether that is still unknown."""
    found, checksum, is_open = {}, given_sum(given), given.get("checksum") is UNKNOWN
    if "fromGuest" in given and given["fromGuest"] != live.get("fromGuest"):
        found["fromGuest"] = given["fromGuest"] is UNKNOWN
    if is_open or (checksum and not image.has(checksum)):
        found["checksum"] = is_open
    if is_other_source(given, live) and ("source" not in live or not (checksum or is_open)):
        found["source"] = given["source"] is UNKNOWN
    return found
