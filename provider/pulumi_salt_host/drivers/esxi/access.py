"""How an ESXi host is reached: its address, the login, and whom to trust."""

import base64
import hashlib
import os
import re
import ssl
import urllib.parse
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

from pulumi_salt_host.core.context import MinionContext
from pulumi_salt_host.protocol.errors import Code, HostError

_TRUST_KEYS = ("thumbprint", "ca_bundle", "insecure")
_HASHES = {40: "sha1", 64: "sha256"}


def thumbprint_of(certificate: bytes, algorithm: str = "sha256") -> str:
    return hashlib.new(algorithm, certificate).digest().hex(":").upper()


class _Pinned(ssl.SSLContext):
    """Checks every connection. pyVmomi's own check misses one that http.client opens again."""

    digits: str

    def wrap_socket(self, *arguments: Any, **options: Any) -> ssl.SSLSocket:
        secured = super().wrap_socket(*arguments, **options)
        found = thumbprint_of(secured.getpeercert(binary_form=True) or b"", _HASHES[len(self.digits)])
        if found.replace(":", "") != self.digits:
            secured.close()
            raise ssl.SSLCertVerificationError("the certificate does not match the setting thumbprint")
        return secured


def _trust(settings: Mapping[str, Any]) -> ssl.SSLContext:
    if not isinstance(settings.get("insecure", False), bool):
        raise HostError(Code.INVALID, "insecure: give true or false")
    given = [key for key in _TRUST_KEYS if settings.get(key)]
    if len(given) > 1:
        raise HostError(Code.INVALID, f"the endpoint's settings give both {given[0]} and {given[1]}; keep one")
    if given in ([], ["ca_bundle"]):
        try:
            return ssl.create_default_context(cafile=os.path.expanduser(settings.get("ca_bundle") or "") or None)
        except OSError as error:
            raise HostError(Code.INVALID, f"ca_bundle: cannot use that file ({error}); give a PEM file") from None
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if given == ["thumbprint"]:
        trust = pinned = _Pinned(ssl.PROTOCOL_TLS_CLIENT)
        pinned.digits = re.sub(r"[:\s]", "", str(settings["thumbprint"])).upper()
        if len(pinned.digits) not in _HASHES:
            raise HostError(Code.INVALID, "thumbprint: give the certificate's SHA-256 or SHA-1 digest in hex")
    trust.check_hostname, trust.verify_mode = False, ssl.CERT_NONE
    return trust


def stored_password(path: str, server: str, username: str) -> str:
    """From VMware's credential store, which masks each password with a hash of its server and user."""
    try:
        for entry in ElementTree.parse(os.path.expanduser(path)).iter("passwordEntry"):
            if (entry.findtext("server", "").strip(), entry.findtext("username", "").strip()) == (server, username):
                mask = 0
                for character in server + username:
                    mask = (31 * mask + ord(character)) & 0xFF
                masked = base64.b64decode(entry.findtext("password", "")).decode()
                return "".join(chr(ord(character) ^ mask) for character in masked).partition("\0")[0]
    except (OSError, ValueError, ElementTree.ParseError) as error:
        raise HostError(Code.INVALID, f"credstore: cannot read {path} ({type(error).__name__})") from None
    raise HostError(Code.INVALID, f'credstore: {path} has no entry for "{username}" on "{server}"; add one')


def _password(context: MinionContext, key: str) -> str | None:
    given = context.settings["esxi"].get(key)
    if isinstance(given, str) and given.startswith("sdb://"):
        found = context.salt["sdb.get"](given)
        if found in (None, given):
            raise HostError(Code.INVALID, f"{key}: {given} has no value; check its profile")
        given = found
    if not isinstance(given, str | None):
        raise HostError(Code.INVALID, f"{key}: YAML did not read the value as text; put it in quotes")
    return given


@dataclass
class Access:
    address: str
    port: int
    username: str
    password: str = field(repr=False)
    next_password: str | None = field(repr=False)
    """Tried if the first is refused, so that a password can be changed without a gap."""
    trust: ssl.SSLContext

    @classmethod
    def of(cls, context: MinionContext) -> "Access":
        settings = context.settings["esxi"]
        try:
            place = urllib.parse.urlsplit("//" + str(settings.get("address", "")).strip().removeprefix("https://"))
            address, port = place.hostname, place.port or 443
        except ValueError:
            address = None
        if not address or place.path.strip("/") or place.username:
            raise HostError(Code.INVALID, 'address: give the host as "NAME" or "NAME:PORT"')
        username, password = str(settings.get("username", "root")), _password(context, "password")
        if password is None and "credstore" not in settings:
            raise HostError(Code.INVALID, "the endpoint's settings need password or credstore")
        if password is None:
            password = stored_password(settings["credstore"], address, username)
        return cls(address, port, username, password, _password(context, "next_password"), _trust(settings))
