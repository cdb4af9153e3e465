"""Reads a server back. Create, read and update all end here."""

import ipaddress

from pulumi_salt_host.drivers.nova.declaration import GIB
from pulumi_salt_host.drivers.nova.servers import Server
from pulumi_salt_host.guests.records import Origin, Record
from pulumi_salt_host.protocol.messages import Facts, GuestView
from pulumi_salt_host.protocol.properties import GuestNic, GuestProperties, PowerState


def origin_of(server: Server, record: Record) -> Origin:
    """A rebuild brings its origin along, which holds unless the rebuild failed."""
    return record["formerOrigin"] if server.state == "error" and "formerOrigin" in record else record["origin"]


def power_of(server: Server, record: Record) -> PowerState:
    """After a failed rebuild Nova still shows the power state from before. Stopping it would clear the error."""
    return "STOPPED" if server.state == "error" and "formerOrigin" in record else server.power_state


def _ports(server: Server) -> dict[str, tuple[str, list[str]]]:
    """By MAC: the network's name, and the addresses."""
    ports: dict[str, tuple[str, list[str]]] = {}
    for network, entries in server.values["addresses"].items():
        for entry in sorted(entries, key=lambda entry: entry["version"]):
            addresses = ports.setdefault(entry["OS-EXT-IPS-MAC:mac_addr"].lower(), (network, []))[1]
            addresses += [] if ipaddress.ip_address(entry["addr"]).is_link_local else [entry["addr"]]
    return ports


def declared_of(server: Server, record: Record) -> GuestProperties:
    origin = origin_of(server, record)
    declared = origin.get("declared", {}).copy()
    was_rebuilt_by_hand = origin.get("imageId", server.image_id) != server.image_id and server.state != "error"
    if "image" in declared and was_rebuilt_by_hand:
        declared["image"] = server.image_id
    return declared


def read_guest(server: Server, record: Record) -> GuestView:
    ports, flavor, values, origin = _ports(server), server.flavor, server.values, origin_of(server, record)
    nics: list[GuestNic] = [{**record["nics"].get(mac, {}), "mac": mac, "network": ports[mac][0]} for mac in ports]
    addresses = {} if server.power_state == "STOPPED" else {mac: found for mac, (_, found) in ports.items()}
    names = record.get("diskNames", {})
    properties: GuestProperties = {
        **declared_of(server, record),
        # What was asked for comes first: a cloud may force a drive, and "zone:host" reads back as the zone.
        "configDrive": bool(values["config_drive"]),
        **record["properties"],
        "name": values["name"],
        "driver": record["driver"],
        "powerState": power_of(server, record),
        "vcpus": flavor["vcpus"],
        "memory": flavor["ram"],
        "ephemeralDiskSize": flavor["ephemeral"] * GIB,
        "disks": [{"name": names.get(v["id"], f"volume-{v['id'][:8]}"), "path": v["id"]} for v in server.volumes],
        "metadata": server.metadata,
        "securityGroups": sorted({group["name"] for group in values.get("security_groups", [])}),
        "nics": nics,
        "macAddresses": list(ports),
        "ipAddresses": [address for found in addresses.values() for address in found],
    }
    if server.image_id and flavor["disk"]:
        properties["rootDiskSize"] = flavor["disk"] * GIB
    # A server that is shelved has none.
    if zone := values["OS-EXT-AZ:availability_zone"]:
        properties.setdefault("availabilityZone", zone)
    if values["key_name"]:
        properties["keyName"] = values["key_name"]
    facts: Facts = {"pending": [], "ownDisks": [], "addresses": addresses, "flavor": flavor["original_name"]}
    facts["imageId"] = origin.get("imageId", "") if server.state == "error" else server.image_id
    if "owedPower" in record:
        facts["owedPower"] = record["owedPower"]
    return {"id": server.id, "properties": properties, "facts": facts}
