"""Nova's stand-ins for Neutron, Glance and Cinder, with the lab's networks, images and volumes."""

import copy
import ipaddress
import itertools
import threading
import uuid

from neutronclient.common import exceptions as neutron_errors
from nova import exception
from nova.tests import fixtures

from lab.nova import VOLUMES

NETWORKS = {"default": "10.1.0.0/16", "back": "10.2.0.0/16"}
SECURITY_GROUPS = ("default", "web", "db")
IMAGES = ("debian", "alpine", "twin", "twin")


def _id(*words):
    """The same in every run."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, repr(words)))


class Neutron(fixtures.NeutronFixture):
    def __init__(self, test):
        super().__init__(test)
        self._ports, self._networks, self._subnets, self._security_groups = {}, {}, {}, {}
        self._serials = itertools.count(1)
        self._making_port = threading.Lock()
        for name, cidr in NETWORKS.items():
            network, subnet = _id("network", name), _id("subnet", name)
            place = {"cidr": cidr, "gateway_ip": str(ipaddress.ip_network(cidr)[1]), "allocation_pools": []}
            self._networks[network] = self.network_1 | {"id": network, "name": name, "subnets": [subnet]}
            self._subnets[subnet] = self.subnet_1 | {"id": subnet, "name": name, "network_id": network} | place
        for name in SECURITY_GROUPS:
            group = _id("group", name)
            self._security_groups[group] = self.security_group | {"id": group, "name": name, "security_group_rules": []}

    def create_port(self, body=None):
        """Nova's own puts every port on one network, with one address and one group."""
        wanted = copy.deepcopy(body["port"])
        subnet = self._subnets[self._networks[wanted["network_id"]]["subnets"][0]]
        with self._making_port:
            own = {
                "id": str(uuid.uuid4()),
                "mac_address": "fa:16:3e:" + next(self._serials).to_bytes(3, "big").hex(":"),
                "fixed_ips": [
                    {"ip_address": self._address(subnet, wanted.get("fixed_ips")), "subnet_id": subnet["id"]}
                ],
                "security_groups": wanted.get("security_groups") or [_id("group", "default")],
            }
            port = self._ports[own["id"]] = copy.deepcopy(self.default_port) | wanted | own
        return {"port": copy.deepcopy(port)}

    def update_port(self, port_id, body=None):
        groups = body["port"].get("security_groups", [])
        if len(set(groups)) < len(groups):
            raise neutron_errors.BadRequest(message="Duplicate items in the list of security groups")
        return super().update_port(port_id, body)

    def list_ports(self, is_admin, retrieve_all=True, **filters):
        # Nova asks in this way whether an address is taken.
        if address := filters.pop("fixed_ips", "").removeprefix("ip_address="):
            ports = super().list_ports(is_admin, retrieve_all, **filters)["ports"]
            return {"ports": [port for port in ports if port["fixed_ips"][0]["ip_address"] == address]}
        return super().list_ports(is_admin, retrieve_all, **filters)

    def list_subnets(self, retrieve_all=True, **filters):
        return {"subnets": self._list_resource(self._subnets, retrieve_all, **filters)}

    def find_resource(self, resource, name_or_id, *_):
        """Nova looks up only security groups in this way."""
        for group in self._security_groups.values():
            if name_or_id in (group["id"], group["name"]):
                return group
        raise neutron_errors.NotFound(message=f"Unable to find {resource} with name or id '{name_or_id}'")

    def _list_resource(self, resources, retrieve_all, **filters):
        # A copy, because other threads add and delete ports.
        return super()._list_resource(dict(resources), retrieve_all, **filters)

    def _address(self, subnet, wanted):
        network = ipaddress.ip_network(subnet["cidr"])
        taken = {subnet["gateway_ip"], *(port["fixed_ips"][0]["ip_address"] for port in list(self._ports.values()))}
        if not wanted:
            return next(address for address in map(str, network.hosts()) if address not in taken)
        address = wanted[0]["ip_address"]
        if ipaddress.ip_address(address) not in network:
            raise neutron_errors.InvalidIpForNetworkClient()
        if address in taken:
            raise neutron_errors.IpAddressAlreadyAllocatedClient()
        return address


class Glance(fixtures.GlanceFixture):
    def reset(self):
        ids = (_id("image", number) for number in itertools.count())
        plain = self.image3 | {"tags": [], "properties": {}}
        self.images = {
            image: copy.deepcopy(plain) | {"id": image, "name": name} for name, image in zip(IMAGES, ids, strict=False)
        }

    def create(self, context, metadata, data=None):
        # The hypervisor makes it active.
        return super().create(context, {"status": "queued", **metadata}, data)

    def detail(self, context, filters=None, marker=None, limit=None, **_):
        """Nova leaves filtering and paging to Glance."""
        images = super().detail(context)
        if marker:
            ids = [image["id"] for image in images]
            if marker not in ids:
                raise exception.Invalid(f"marker {marker} not found")
            images = images[ids.index(marker) + 1 :]
        name = (filters or {}).get("name")
        return [image for image in images if name in (None, image["name"])][: limit or None]


class Cinder(fixtures.CinderFixture):
    """Nova's own has a volume for every id, and lets servers share it."""

    def fake_get(self, context, volume_id, microversion=None):
        if volume_id not in VOLUMES:
            raise exception.VolumeNotFound(volume_id=volume_id)
        # Nova's view of a volume needs these.
        usual = dict.fromkeys(("created_at", "display_description", "volume_type_id", "snapshot_id"))
        return usual | super().fake_get(context, volume_id, microversion)

    def fake_attachment_create(self, context, volume_id, instance_uuid, connector=None, mountpoint=None):
        if any(each["instance_uuid"] != instance_uuid for each in list(self.volume_to_attachment[volume_id].values())):
            raise exception.InvalidInput(reason=f"Volume {volume_id} status must be available to reserve")
        return super().fake_attachment_create(context, volume_id, instance_uuid, connector, mountpoint)
