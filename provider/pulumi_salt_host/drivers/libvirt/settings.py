"""A guest's metadata."""

from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.definition import METADATA_NAMESPACE
from pulumi_salt_host.drivers.libvirt.domain import CONFIG, LIVE, Domain
from pulumi_salt_host.drivers.libvirt.markup import element, render
from pulumi_salt_host.guests.records import Record, Records
from pulumi_salt_host.protocol.concealing import is_secret


def current_metadata(domain: Domain, record: Record) -> dict[str, str]:
    definition = domain.live() if domain.is_active() else domain.config()
    return definition.metadata | record["properties"].get("metadata", {})


def store_metadata(domain: Domain, metadata: dict[str, str], record: Record, records: Records) -> None:
    """Secret values stay out of the domain's XML, which any user of the host may read."""
    secret = {key: value for key, value in metadata.items() if is_secret(["metadata", key], record["secretPaths"])}
    # In attributes, where libvirt keeps line breaks and spaces as they are.
    entries = [element("entry", key=key, value=value) for key, value in metadata.items() if key not in secret]
    record["properties"]["metadata"] = secret
    records.save(record)
    domain.handle.setMetadata(
        libvirt.VIR_DOMAIN_METADATA_ELEMENT,
        render(element("metadata", *entries)) if entries else None,
        "pulumi",
        METADATA_NAMESPACE,
        CONFIG | (LIVE if domain.is_active() else 0),
    )


def keep_secrets_apart(domain: Domain, record: Record, records: Records) -> None:
    """A value can become secret, or stop being so, without changing."""
    metadata = current_metadata(domain, record)
    secret = {key for key in metadata if is_secret(["metadata", key], record["secretPaths"])}
    if secret != set(record["properties"].get("metadata", {})) or secret & set(domain.config().metadata):
        store_metadata(domain, metadata, record, records)
