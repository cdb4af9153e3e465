"""A cloud's flavors. A new one is unconfirmed at first, as a new guest is. No client is imported here."""

from typing import TYPE_CHECKING, Any

from pulumi_salt_host.core.files import file_name
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.nova.declaration import SECRECY_SPEC
from pulumi_salt_host.protocol.concealing import secret_paths_after
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import KeptFlavor, StoredFlavor

if TYPE_CHECKING:
    from pulumi_salt_host.drivers.nova.driver import NovaDriver

GIB = 1024


def as_flavor(flavor: dict[str, Any]) -> KeptFlavor:
    # Without a size, a server's disk is as large as its image.
    root: KeptFlavor = {"rootDiskSize": flavor["disk"] * GIB} if flavor["disk"] else {}
    specs = dict(flavor.get("extra_specs", {}))
    secret = [[name] for name in specs.pop(SECRECY_SPEC, "").split()]
    return {
        "flavorId": flavor["id"],
        "name": flavor["name"],
        "source": "cloud",
        "vcpus": flavor["vcpus"],
        "memory": flavor["ram"],
        **root,
        "ephemeralDiskSize": flavor["OS-FLV-EXT-DATA:ephemeral"] * GIB,
        "description": flavor.get("description") or "",
        "extraSpecs": specs,
        "secretPaths": secret,
    }


def _all(driver: "NovaDriver") -> dict[str, KeptFlavor]:
    return {flavor["id"]: as_flavor(flavor) for flavor in driver.cloud.listed("flavors", "flavors", "detail")}


def _stored(driver: "NovaDriver", flavor_id: str) -> StoredFlavor:
    return {
        "machine": driver.host_fingerprint,
        "flavor": as_flavor(driver.cloud.call("GET", "flavors", flavor_id)["flavor"]),
    }


def create_flavor(driver: "NovaDriver", task: Task, flavor_id: str, owner: str, wanted: KeptFlavor) -> None:
    """Its description marks it, since nothing else can be set in the call that makes it."""
    mark = f"pulumi-salt is making this flavor ({file_name(owner)})"
    with task.lock(f"owner {owner}", "waiting for an earlier create of it"):
        for flavor in _all(driver).values():
            if flavor["description"] == mark:
                driver.cloud.call("DELETE", "flavors", flavor["flavorId"])
            elif flavor["name"] == wanted["name"]:
                raise HostError(Code.CONFLICT, f'name: the cloud already has a flavor "{wanted["name"]}"')
        disks = {"disk": wanted.get("rootDiskSize", 0), "OS-FLV-EXT-DATA:ephemeral": wanted.get("ephemeralDiskSize", 0)}
        sizes = {"vcpus": wanted["vcpus"], "ram": wanted["memory"], **{key: n // GIB for key, n in disks.items()}}
        body = {"id": flavor_id, "name": wanted["name"], "description": mark, **sizes}
        driver.cloud.call("POST", "flavors", body={"flavor": body})
        try:
            update_flavor(driver, task, flavor_id, {**wanted, "description": mark})
        except HostError:
            driver.cloud.call("DELETE", "flavors", flavor_id)
            raise


def _all_specs(flavor: KeptFlavor) -> dict[str, str]:
    """Only whole properties are named, since Nova takes 255 characters."""
    secret = " ".join(sorted({path[0] for path in flavor["secretPaths"]}))
    return flavor["extraSpecs"] | ({SECRECY_SPEC: secret} if secret else {})


def update_flavor(driver: "NovaDriver", task: Task, flavor_id: str, wanted: KeptFlavor) -> StoredFlavor:
    cloud, live = driver.cloud, _stored(driver, flavor_id)["flavor"]
    secret = secret_paths_after(live["secretPaths"], wanted, wanted.get("secretPaths", []))
    before, specs = _all_specs(live), _all_specs({**live, **wanted, "secretPaths": secret})
    if specs.items() - before.items():
        cloud.call("POST", "flavors", flavor_id, "os-extra_specs", body={"extra_specs": specs})
    for key in before.keys() - specs.keys():
        cloud.call("DELETE", "flavors", flavor_id, "os-extra_specs", key)
    if wanted.get("description", live["description"]) != live["description"]:
        cloud.call("PUT", "flavors", flavor_id, body={"flavor": {"description": wanted["description"] or None}})
    return _stored(driver, flavor_id)


def delete_flavor(driver: "NovaDriver", task: Task, flavor_id: str, machine: str) -> None:
    if flavor_id in _all(driver):
        driver.cloud.call("DELETE", "flavors", flavor_id)
    elif machine != driver.host_fingerprint:
        raise HostError(Code.CONFLICT, "this is not the cloud that has the flavor; reach the one that does")


WRITES = (create_flavor, update_flavor, delete_flavor)
