"""An ESXi host on the lab's loopback: the simulator in tools/esxsim, or a real one that ESXI_ADDRESS names."""

import datetime
import hashlib
import ipaddress
import os
import secrets
import socket
import ssl
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from lab import checkout
from lab.errors import LabError
from lab.host import Host
from lab.relay import Relay
from lab.services import Service

NAME = "esx1"
FRONT = ("127.0.0.1", 8443)
SIMULATOR = ("127.0.0.1", 8444)
RELAY_VARIABLE = "LAB_ESXI_SOCKET"


@contextmanager
def way_to_real_host() -> Iterator[None]:
    """In the runner: offers the real host, if one is named, on a unix socket. The lab itself has no route out."""
    if not (address := os.environ.get("ESXI_ADDRESS")):
        yield
        return
    if not (os.environ.get("ESXI_USERNAME") and os.environ.get("ESXI_PASSWORD")):
        raise LabError("ESXI_ADDRESS needs ESXI_USERNAME and ESXI_PASSWORD")
    place = urlsplit(f"//{address}")
    # The lab hides some other places for temporary files, such as /run.
    with tempfile.TemporaryDirectory(prefix="lab-", dir="/tmp") as folder:
        path = os.environ[RELAY_VARIABLE] = f"{folder}/esxi.sock"
        command = [sys.executable, "-m", "lab.relay", path, place.hostname, str(place.port or 443)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as relay:
            if not relay.stdout.readline():
                raise LabError(f"the relay to {address} did not start")
            yield


def start(host: Host) -> dict[str, Any]:
    """Returns the entry for the lab's JSON file."""
    folder = host.lab_folder / "esxi"
    folder.mkdir()
    is_real = bool(os.environ.get("ESXI_ADDRESS"))
    details = _real_host() if is_real else _start_simulator(host, folder)
    # Tests stop the relay, so that the host has its VMs when it is back.
    relay = host.services["esxsim"] = Relay(FRONT, os.environ[RELAY_VARIABLE] if is_real else SIMULATOR)
    relay.start()
    return {
        "driver": "esxi",
        "address": _joined(FRONT),
        "thumbprint": _thumbprint(),
        "image": _image(folder),
        "is_real": is_real,
        **details,
    }


def endpoint(entry: dict[str, Any]) -> dict[str, Any]:
    return {key: entry[key] for key in ("driver", "address", "username", "password", "thumbprint")}


def _real_host() -> dict[str, Any]:
    login = {"username": os.environ["ESXI_USERNAME"], "password": os.environ["ESXI_PASSWORD"]}
    # No authority vouches for it under the relay's address.
    return {**login, "ca_bundle": None, "datastore_path": None}


def _start_simulator(host: Host, folder: Path) -> dict[str, Any]:
    if not checkout.ESXSIM.exists():
        raise LabError(f"{checkout.ESXSIM} is missing; run 'make tools'")
    password, authority, identity = secrets.token_hex(8), folder / "ca.crt", folder / "host.pem"
    _write_certificates(authority, identity)
    flags = {
        "listen": _joined(SIMULATOR),
        "certificate": identity,
        "key": identity,
        "datastores": folder,
        "password": password,
        "uuid": host.machine_id,
    }

    def listens() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(SIMULATOR) == 0

    command = [str(checkout.ESXSIM), *(f"-{name}={value}" for name, value in flags.items())]
    Service(command, Path("/var/log/esxsim.log"), listens).start()
    return {
        "username": "root",
        "password": password,
        "ca_bundle": str(authority),
        "datastore_path": str(folder / "datastore1"),
    }


def _joined(address: tuple[str, int]) -> str:
    return f"{address[0]}:{address[1]}"


def _thumbprint() -> str:
    try:
        certificate = ssl.get_server_certificate(FRONT, timeout=30)
    except OSError as error:
        raise LabError(f"the ESXi host does not answer: {error}") from None
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate)).digest().hex(":").upper()


def _image(folder: Path) -> str:
    source = os.environ.get("ESXI_IMAGE") or checkout.GUEST_VMDK
    if not Path(source).exists():
        raise LabError(f"{source} is missing; run 'make tools', or correct ESXI_IMAGE")
    if source != checkout.GUEST_VMDK:
        return str(Path(source).resolve())
    # A copy, so that no test can spoil the image for the next run.
    copy = folder / "guest.vmdk"
    copy.write_bytes(checkout.GUEST_VMDK.read_bytes())
    return str(copy)


def _write_certificates(authority: Path, identity: Path) -> None:
    """With the extensions that Python's strict checks ask for since 3.13."""
    authority_key, host_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now, day, pem = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(days=1), serialization.Encoding.PEM

    def issue(name: str, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> bytes:
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={each}") for each in ("lab authority", name))
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(issuer, subject, key.public_key(), serial, now - day, now + 30 * day)
        for extension in extensions:
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(authority_key, hashes.SHA256()).public_bytes(pem)

    signs_certificates = x509.KeyUsage(*[False] * 5, True, True, False, False)
    key_id = x509.SubjectKeyIdentifier.from_public_key(authority_key.public_key())
    authority.write_bytes(
        issue("lab authority", authority_key, x509.BasicConstraints(True, None), signs_certificates, key_id)
    )
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(FRONT[0]))])
    signer = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(key_id)
    private = host_key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    identity.write_bytes(issue(NAME, host_key, names, signer) + private)
