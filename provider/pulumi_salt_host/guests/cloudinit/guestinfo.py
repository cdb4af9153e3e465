"""What cloud-init's VMware source reads from a machine's `guestinfo` keys."""

import base64
import gzip
from contextlib import suppress

import yaml

from pulumi_salt_host.guests.cloudinit.seed import seed_files
from pulumi_salt_host.protocol.properties import GuestProperties
from pulumi_salt_host.protocol.user_data import unpacked


def guestinfo(guest: GuestProperties, instance: str, user_data: str, minion_files: dict[str, str]) -> dict[str, str]:
    files = seed_files(guest, instance, user_data, minion_files)
    metadata = yaml.safe_load(files["meta-data"]) | {"network": yaml.safe_load(files["network-config"])}
    # This source takes only text.
    with suppress(ValueError):
        files["user-data"] = unpacked(files["user-data"])
    parts = {"metadata": yaml.safe_dump(metadata).encode(), "userdata": files["user-data"]}
    keys = {}
    for name, content in (parts | {"vendordata": files["vendor-data"]}).items():
        keys[f"guestinfo.{name}"] = base64.b64encode(gzip.compress(content, mtime=0)).decode()
        keys[f"guestinfo.{name}.encoding"] = "gzip+base64"
    return keys
