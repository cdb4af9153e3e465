"""What a cloud offers, read once for each job."""

from pulumi_salt_host.drivers.nova.cloud import WITH_PROXIES, Cloud
from pulumi_salt_host.drivers.nova.flavors import UNCONFIRMED, NovaFlavors
from pulumi_salt_host.protocol.messages import CloudCatalog


def read_catalog(cloud: Cloud) -> CloudCatalog:
    images = cloud.listed("images", "images", version=WITH_PROXIES)
    networks = cloud.listed("networks", "os-networks", version=WITH_PROXIES)
    flavors = list(NovaFlavors(cloud).all().values())
    return {
        "flavors": flavors,
        "unconfirmed": [flavor["flavorId"] for flavor in flavors if flavor["description"].startswith(UNCONFIRMED)],
        "images": {image["id"]: image["name"] or "" for image in images},
        "networks": {network["id"]: network["label"] or "" for network in networks},
        "keyPairs": [pair["keypair"]["name"] for pair in cloud.listed("keypairs", "os-keypairs")],
        "zones": [zone["zoneName"] for zone in cloud.listed("availabilityZoneInfo", "os-availability-zone")],
    }
