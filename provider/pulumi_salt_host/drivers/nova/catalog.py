"""What a cloud offers, read once for each job."""

from pulumi_salt_host.drivers.nova.cloud import WITH_PROXIES, Cloud
from pulumi_salt_host.drivers.nova.flavors import NovaFlavors
from pulumi_salt_host.protocol.messages import CloudCatalog


class Catalog:
    def __init__(self, cloud: Cloud) -> None:
        images = cloud.listed("images", "images", version=WITH_PROXIES)
        networks = cloud.listed("networks", "os-networks", version=WITH_PROXIES)
        self.content: CloudCatalog = {
            "flavors": list(NovaFlavors(cloud).all().values()),
            "images": {image["id"]: image["name"] or "" for image in images},
            "networks": {network["id"]: network["label"] or "" for network in networks},
            "keyPairs": [pair["keypair"]["name"] for pair in cloud.listed("keypairs", "os-keypairs")],
            "zones": [zone["zoneName"] for zone in cloud.listed("availabilityZoneInfo", "os-availability-zone")],
        }

    def close(self) -> None:
        """It holds nothing open."""
