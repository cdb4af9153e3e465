"""The flavor catalog: one file, which is read whole and replaced whole under a lock."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypedDict

from pulumi_salt_host.core.context import fingerprint
from pulumi_salt_host.core.files import locked, read_json, write_json
from pulumi_salt_host.protocol.concealing import secret_paths_after
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import Catalog, KeptFlavor, StoredFlavor
from pulumi_salt_host.protocol.wire import KeyAgreement
from pulumi_salt_host.salt.master.master import Master

FORMAT = 1


class _File(TypedDict):
    format: int
    revision: int
    flavors: dict[str, KeptFlavor]
    # The owner of each flavor whose id the engine does not have yet.
    unconfirmed: dict[str, str]


def _load(master: Master) -> _File:
    empty: _File = {"format": FORMAT, "revision": 0, "flavors": {}, "unconfirmed": {}}
    return read_json(master.state_folder / "flavors.json", FORMAT) or empty


@contextmanager
def _editing(master: Master) -> Iterator[_File]:
    with locked(master.state_folder, "flavors"):
        content = _load(master)
        yield content
        content["revision"] += 1
        write_json(master.state_folder / "flavors.json", content)


def _host_fingerprint(master: Master) -> str:
    return fingerprint(str(master.state_folder))


def _put(master: Master, content: _File, flavor: KeptFlavor) -> StoredFlavor:
    for other_id, other in content["flavors"].items():
        if other["name"] == flavor["name"] and other_id != flavor["flavorId"]:
            raise HostError(Code.CONFLICT, f'name: the catalog already has a flavor "{flavor["name"]}"')
    content["flavors"][flavor["flavorId"]] = flavor
    return {"flavor": flavor, "machine": _host_fingerprint(master)}


def list_flavors(master: Master) -> Catalog:
    return {
        "machine": _host_fingerprint(master),
        "flavors": list(_load(master)["flavors"].values()),
        "configured": master.opts.get("pulumi_flavors") or {},
    }


def sealed_flavors(master: Master, share: str) -> dict[str, str]:
    """For the one call that is not sealed as a whole."""
    agreement = KeyAgreement()
    return {"share": agreement.share, "body": agreement.seal_with(share).close(list_flavors(master))}


def create_flavor(master: Master, flavor_id: str, owner: str, wanted: KeptFlavor) -> StoredFlavor:
    """It takes the place of what a create that was cut short left for the same resource."""
    with _editing(master) as content:
        for left in [other for other, its_owner in content["unconfirmed"].items() if its_owner == owner]:
            del content["flavors"][left], content["unconfirmed"][left]
        if flavor_id not in content["flavors"]:
            content["unconfirmed"][flavor_id] = owner
        return _put(master, content, {**wanted, "flavorId": flavor_id})


def confirm_flavor(master: Master, flavor_id: str) -> None:
    with _editing(master) as content:
        if flavor_id not in content["flavors"]:
            raise HostError(Code.CONFLICT, "another run of this stack has taken the new flavor over")
        content["unconfirmed"].pop(flavor_id, None)


def update_flavor(master: Master, flavor_id: str, wanted: KeptFlavor) -> StoredFlavor:
    with _editing(master) as content:
        if flavor_id not in content["flavors"]:
            raise HostError(Code.ABSENT, "the catalog no longer has this flavor. Run `pulumi refresh`")
        content["unconfirmed"].pop(flavor_id, None)
        before = content["flavors"][flavor_id]
        secret = secret_paths_after(before.get("secretPaths", []), wanted, wanted.get("secretPaths", []))
        return _put(master, content, {**before, **wanted, "secretPaths": secret})


def delete_flavor(master: Master, flavor_id: str, machine: str) -> None:
    with _editing(master) as content:
        content["unconfirmed"].pop(flavor_id, None)
        if content["flavors"].pop(flavor_id, None) is None and machine != _host_fingerprint(master):
            raise HostError(Code.CONFLICT, "this is not the catalog that has the flavor; reach the master that does")
