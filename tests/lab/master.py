"""A Salt master with salt-api over TLS, on the host where the command runs."""

import datetime
import ipaddress
import json
import os
import secrets
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from lab import checkout, containers
from lab.errors import LabError
from lab.host import Host
from lab.services import Service

CONFIG = "/etc/salt/master"
# As in Salt's own packages since 3006. It cannot write the file root, and is not in the group `shadow`.
USER = "salt"
OWN_FOLDERS = (
    "/etc/salt/pki/master",
    "/etc/salt/master.d",
    "/var/cache/salt/master",
    "/var/log/salt",
    "/run/salt/master",
)
CERTIFICATE, CERTIFICATE_KEY = "/etc/salt/api.crt", "/etc/salt/api.key"
PILLAR = Path("/srv/pillar")
# Each minion gets the file that has its name, if there is one. Salt would read a dot in the name as a folder.
PILLAR_TOP = """\
{% set name = opts["id"] | replace(".", "_") %}
base:
  "*":
    - ignore_missing: true
    - {{ name | json }}
"""
ENDPOINT_MINION = "kvm1"
API_PORT = 8000
REQUEST_PORT = 4506
READ = ["pulumi_host.read"]
WRITE = [*READ, "pulumi_host.apply"]
RIGHTS = {
    "admin": [".*", "@runner", "@wheel", "@jobs"],
    "writer": [*WRITE, {"@runner": WRITE}],
    "reader": [*READ, {"@runner": READ}],
    "reader-of-kvm1": [{"kvm1": READ}, {"@runner": READ}],
}
LOG_LEVEL = os.environ.get("LAB_LOG_LEVEL")
# Salt's grains would look names up, and its defaults wait long before they connect again.
COMMON_SETTINGS = {"enable_fqdns_grains": False, "enable_gpu_grains": False, "log_level": LOG_LEVEL or "warning"}


def is_extension() -> bool:
    """Whether Salt finds the host package as pip installed it, so that nothing is synced."""
    return os.environ.get("LAB_SALT") == "extension"


def program(name: str) -> str:
    series = os.environ.get("LAB_SALT") or "3008"
    if name == "salt-proxy" and series not in ("3006", "3007"):
        # scripts/get-salt says why.
        series = "3008-proxy"
    path = (checkout.VENV if series == "extension" else checkout.TOOLS / "salt" / series) / "bin" / name
    if not path.exists():
        raise LabError(f"{path} is missing; run 'make tools', and set LAB_SALT to 3008, 3007, 3006 or extension")
    return str(path)


def with_tripwires(host: Host) -> dict[str, str]:
    """The variables for a Salt daemon."""
    return {
        "PYTHONPATH": str(Path(__file__).with_name("tripwires")),
        "LAB_TRIPWIRES": str(host.lab_folder / "tripwires"),
    }


def start(host: Host) -> dict[str, str]:
    """Returns the variables that lead to salt-api. The calling process must have moved into the host."""
    password = secrets.token_hex(8)
    _configure(host, password)
    host.start_service("salt-master", _service(host, "salt-master", REQUEST_PORT))
    host.start_service("salt-api", _service(host, "salt-api", API_PORT))
    return {
        "SALTAPI_URL": f"https://127.0.0.1:{API_PORT}",
        "SALTAPI_USER": "admin",
        "SALTAPI_PASS": password,
        "SALTAPI_EAUTH": "file",
        "SALTAPI_CA_BUNDLE": CERTIFICATE,
    }


def write_pillar(minion: str, pillar: dict[str, Any]) -> None:
    _pillar_file(minion).write_text(f"#!json\n{json.dumps(pillar, indent=1)}\n")


@contextmanager
def other_pillar(minion: str, pillar: dict[str, Any]) -> Iterator[None]:
    """Afterwards the master has what it had. The minion must refresh its pillar each time."""
    file = _pillar_file(minion)
    usual = file.read_text() if file.exists() else None
    write_pillar(minion, pillar)
    try:
        yield
    finally:
        file.unlink() if usual is None else file.write_text(usual)


def _pillar_file(minion: str) -> Path:
    return PILLAR / f"{minion.replace('.', '_')}.sls"


def _service(host: Host, name: str, port: int) -> Service:
    def listens(address: str) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((address, port)) == 0

    def is_ready() -> bool:
        # A test may keep it to the address that minions reach.
        return listens("127.0.0.1") or listens(f"{containers.SUBNET}.1")

    return Service(
        [program(name)], Path(f"/var/log/{name}.log"), is_ready, Path(f"/var/run/{name}.pid"), with_tripwires(host)
    )


def _configure(host: Host, password: str) -> None:
    settings = {
        **COMMON_SETTINGS,
        "user": USER,
        # Guests reach it too.
        "interface": "0.0.0.0",
        "auto_accept": True,
        "worker_threads": 3,
        "file_roots": {"base": ["/srv/salt"]},
        "pillar_roots": {"base": [str(PILLAR)]},
        "ext_pillar": [{"pulumi_host": {}}],
        "netapi_enable_clients": ["local", "local_async", "runner", "wheel"],
        "external_auth": {"file": {"^filename": "/etc/salt/passwords", **RIGHTS}},
        "rest_cherrypy": {
            "host": "127.0.0.1",
            "port": API_PORT,
            "ssl_crt": CERTIFICATE,
            "ssl_key": CERTIFICATE_KEY,
        },
        "auth.pam.python": "/etc/salt/python",
        "nodegroups": {"hypervisors": "kvm* and not kvm9"},
        "pulumi_flavors": {"lab.tiny": {"vcpus": 1, "memory": "256MiB"}},
    }
    host.add_user(USER, "--no-create-home", "--home-dir=/var/cache/salt")
    for folder in OWN_FOLDERS:
        Path(folder).mkdir(parents=True)
        shutil.chown(folder, USER, USER)
    for name in ("master", "api", "key"):
        Path("/var/log/salt", name).touch()
        shutil.chown(f"/var/log/salt/{name}", USER, USER)
    host.write(CONFIG, json.dumps(settings, indent=1))
    host.write("/etc/salt/passwords", "".join(f"{user}:{password}\n" for user in RIGHTS))
    # Salt's packages check a password with their own Python. From PyPI it would take the system's, which lacks Salt.
    host.write("/etc/salt/python", f'#!/bin/sh\nexec {program("python")} "$@"\n')
    Path("/etc/salt/python").chmod(0o755)
    Path("/srv/salt").mkdir()
    host.write(f"{PILLAR}/top.sls", PILLAR_TOP)
    _write_certificate(host)


def _write_certificate(host: Host) -> None:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.timezone.utc)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "lab")])
    names = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    day = datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + 30 * day)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    host.write(CERTIFICATE, certificate.public_bytes(pem).decode())
    host.write(CERTIFICATE_KEY, private.decode())
