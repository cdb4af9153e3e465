"""Gives a new cloud its project, networks, images and volumes. `scripts/get-openstack` runs it once, inside a lab."""

import json
import shutil
import time

from lab import checkout, nova
from lab.openstack.client import Client
from lab.openstack.places import FOLDER, PASSWORD, URLS

NETWORKS = {"default": "10.1.0.0/16", "back": "10.2.0.0/16", "open": "10.3.0.0/16", "public": "203.0.113.0/24"}
TYPES = {"image": "image", "network": "network", "volume": "block-storage", "compute": "compute"}


def make(client, service, path, **values):
    key = path.rpartition("/")[2].removesuffix("s").replace("-", "_")
    return client.call(service, "POST", path, {key: values})[key]


def furnish_identity():
    """Returns the member's application credential."""
    admin = Client("admin", "admin")
    roles = {role["name"]: role["id"] for role in admin.call("identity", "GET", "/roles")["roles"]}
    projects = {name: make(admin, "identity", "/projects", name=name)["id"] for name in ("service", "shop")}
    users = {}
    for user, project, its_roles in (
        ("service", "service", ("admin", "service")),
        ("operator", "shop", ("admin",)),
        ("ann", "shop", ("member",)),
    ):
        users[user] = make(admin, "identity", "/users", name=user, password=PASSWORD)["id"]
        for role in its_roles:
            admin.call("identity", "PUT", f"/projects/{projects[project]}/users/{users[user]}/roles/{roles[role]}")
    for service, kind in TYPES.items():
        place = {"service_id": make(admin, "identity", "/services", type=kind, name=service)["id"]}
        for interface, url in (
            ("public", URLS[service]),
            ("internal", URLS[service].replace("127.0.0.1", "localhost")),
        ):
            make(admin, "identity", "/endpoints", **place, interface=interface, url=url, region_id="RegionOne")
    made = make(Client("ann", "shop"), "identity", f"/users/{users['ann']}/application_credentials", name="pulumi")
    return {"application_credential_id": made["id"], "application_credential_secret": made["secret"]}


def furnish_networks(admin, member):
    subnets = {}
    for name, cidr in NETWORKS.items():
        own = {"open": {"port_security_enabled": False}, "public": {"router:external": True}}.get(name, {})
        client = admin if name == "public" else member
        network = make(client, "network", "/v2.0/networks", name=name, **own)["id"]
        subnets[name] = make(client, "network", "/v2.0/subnets", network_id=network, cidr=cidr, ip_version=4)
    gateway = {"network_id": subnets["public"]["network_id"]}
    router = make(member, "network", "/v2.0/routers", name="router", external_gateway_info=gateway)["id"]
    member.call(
        "network", "PUT", f"/v2.0/routers/{router}/add_router_interface", {"subnet_id": subnets["default"]["id"]}
    )
    for name in ("web", "db"):
        make(member, "network", "/v2.0/security-groups", name=name)


def furnish_images(admin):
    images = {}
    for name in ("debian", "alpine", "twin", "twin", "unlisted"):
        values = {"name": name, "disk_format": "raw", "container_format": "bare"}
        values["visibility"] = "community" if name == "unlisted" else "public"
        images[admin.call("image", "POST", "/v2/images", values)["id"]] = name
    for image in images:
        admin.call("image", "PUT", f"/v2/images/{image}/file", bytes(1024))
    return images


def furnish_volumes(admin, member):
    admin.call("volume", "POST", "/types", {"volume_type": {"name": "fast"}})
    volumes = []
    # One at a time, since SQLite fails a request that meets the volume service's own writes.
    for _ in range(2):
        volumes.append(volume := make(member, "volume", "/volumes", size=1)["id"])
        while (status := member.call("volume", "GET", f"/volumes/{volume}")["volume"]["status"]) == "creating":
            time.sleep(0.2)
        assert status == "available", status
    return volumes


if __name__ == "__main__":
    services = {name: nova.service(name) for name in URLS if name != "compute"}
    for service in services.values():
        service.launch()
    for service in services.values():
        service.wait(nova.START_SECONDS)
    facts = {"credential": furnish_identity()}
    admin, member = Client("admin", "admin"), Client("ann", "shop")
    furnish_networks(admin, member)
    facts |= {"images": furnish_images(admin), "volumes": furnish_volumes(admin, member)}
    for service in services.values():
        service.stop()
    (FOLDER / nova.FACTS).write_text(json.dumps(facts))
    shutil.rmtree(checkout.FURNISHED_CLOUD, ignore_errors=True)
    shutil.copytree(FOLDER, checkout.FURNISHED_CLOUD)
