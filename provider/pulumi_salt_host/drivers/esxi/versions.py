"""Which version of the vSphere API to speak. A host leaves out of its answers what that version lacks."""

from xml.etree import ElementTree

from pyVmomi import VmomiSupport

from pulumi_salt_host.protocol.errors import Code, HostError

VERSIONS_PATH = "/sdk/vimServiceVersions.xml"
# pyVmomi's names for them, the newest first. A later host speaks these too, and a later version may bring changes.
_SPOKEN = {
    **{number: f"v{number.replace('.', '_')}" for number in ("8.0.3.0", "8.0.2.0", "8.0.1.0", "7.0.3.0")},
    **{"7.0.0.0": "v7_0", "6.7.3": "version15", "6.7": "version12", "6.5": "version11"},
}


def negotiate(listing: bytes) -> tuple[str, str]:
    """The newest that the host lists and pyVmomi knows: its number, and pyVmomi's name for it."""
    try:
        spaces = [each for each in ElementTree.fromstring(listing) if each.findtext("name") == "urn:vim25"]
    except ElementTree.ParseError:
        spaces = []
    if not (offered := [version.text for space in spaces for version in space.iter("version")]):
        raise HostError(Code.INVALID, "address: what answers there has no vSphere API; give an ESXi host")
    for number, name in _SPOKEN.items():
        if number in offered and f"vim.version.{name}" in VmomiSupport.versionIdMap:
            return number, f"vim.version.{name}"
    known = f"{[*_SPOKEN][-1]} to {next(iter(_SPOKEN))}"
    raise HostError(
        Code.REFUSED, f"the host has the API {offered[0]}, and the provider speaks {known}; upgrade whichever is older"
    )
