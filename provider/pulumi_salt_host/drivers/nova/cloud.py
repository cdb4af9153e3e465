"""One connection to a cloud's services, which the items of a job share."""

import os
import re
import urllib.parse
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import keystoneauth1.exceptions
import openstack
import urllib3
from openstack.config import loader

from pulumi_salt_host.core.files import file_name
from pulumi_salt_host.drivers.nova.quiet import quiet_clients
from pulumi_salt_host.protocol.errors import Code, HostError

# OpenStack Rocky: flavors have descriptions and list their extra specs, and a rebuild takes user data.
_COMPUTE_VERSION = "2.61"
_SILENCE_SECONDS = 60
# A request that is refused for its rate has not been carried out, so any may be sent again.
_PATIENCE = urllib3.Retry(
    total=8, connect=0, read=False, other=0, status_forcelist=[429], allowed_methods=None, backoff_factor=0.5
)
# What a load balancer answers while a service restarts. The request may have been carried out.
_GATEWAY_ERRORS = [502, 503, 504]
_REPEATS = 3
_CODES = {400: Code.INVALID, 401: Code.FORBIDDEN, 403: Code.FORBIDDEN}
_CODES |= dict.fromkeys(_GATEWAY_ERRORS, Code.UNREACHABLE)


class NotFound(HostError):
    """Not ABSENT, which speaks of a guest: it may be any other thing that the request names."""


def explain(error: Exception) -> HostError | None:
    if isinstance(error, HostError):
        return error
    if isinstance(error, keystoneauth1.exceptions.Unauthorized):
        return HostError(Code.FORBIDDEN, "the cloud refused the login; check its entry in clouds.yaml")
    is_silent = isinstance(error, keystoneauth1.exceptions.ConnectionError | keystoneauth1.exceptions.DiscoveryFailure)
    if is_silent or getattr(error, "http_status", None) in _GATEWAY_ERRORS:
        # A query may hold a secret name as a pattern, which the provider would not know for that secret.
        return HostError(Code.UNREACHABLE, "the cloud does not answer: " + re.sub(r"\?\S+", "", str(error)))
    if isinstance(error, keystoneauth1.exceptions.ClientException | openstack.exceptions.SDKException | OSError):
        return HostError(Code.FAILED, f"OpenStack: {error}")
    return None


def _reason(response: Any) -> str:
    try:
        answer = response.json()
        # Glance wraps its message in nothing, and the others in a name for the fault.
        (fault,) = [answer] if "message" in answer else answer.values()
        return " ".join(str(fault["message"]).replace("<br />", "").split())
    except (ValueError, LookupError, TypeError, AttributeError):
        return f"HTTP {response.status_code}"


class Service:
    def __init__(self, connection: Any, kind: str, title: str, version: str | None = None) -> None:
        self._connection = connection
        self._kind = kind
        self._title = title
        self._version = version

    def call(
        self, method: str, *path: str, body: object = None, version: str = "", is_harmless: bool = False, **query: Any
    ) -> Any:
        """A POST is sent only once, unless it `is_harmless` to carry it out twice."""
        url = "/" + "/".join(urllib.parse.quote(part, safe="") for part in path)
        repeats = 0 if method == "POST" and not is_harmless else _REPEATS
        headers = {"Accept": "application/json"}
        if method == "PATCH":
            headers["Content-Type"] = "application/openstack-images-v2.1-json-patch"
        try:
            with quiet_clients():
                response = self._client().request(
                    url,
                    method,
                    json=body,
                    params=query,
                    headers=headers,
                    microversion=version or self._version,
                    raise_exc=False,
                    connect_retries=repeats,
                    status_code_retries=repeats,
                    retriable_status_codes=_GATEWAY_ERRORS,
                )
        except Exception as error:
            raise explain(error) or error from None
        if not response.ok:
            kind = NotFound if response.status_code == 404 else HostError
            raise kind(_CODES.get(response.status_code, Code.FAILED), f"{self._title}: {_reason(response)}")
        return response.json() if response.content else None

    def find(self, *path: str) -> Any:
        try:
            return self.call("GET", *path)
        except NotFound:
            return None

    def delete(self, *path: str) -> None:
        """It may be gone, also by an attempt whose answer was lost."""
        try:
            self.call("DELETE", *path)
        except NotFound:
            return

    def listed(self, key: str, *path: str, **query: Any) -> Iterator[dict[str, Any]]:
        """Page by page. Only the marker of a link is used: behind a proxy its address may be an inner one."""
        while True:
            page = self.call("GET", *(path or [key]), **query)
            yield from page[key]
            links = (link["href"] for link in page.get(f"{key}_links", []) if link["rel"] == "next")
            if not ((onward := next(links, page.get("next"))) and page[key]):
                return
            query["marker"] = urllib.parse.parse_qs(urllib.parse.urlsplit(onward).query)["marker"][0]

    def _client(self) -> Any:
        try:
            client = getattr(self._connection, self._kind)
            # Of a service that the catalog lacks, there is only a stand-in that raises this.
            client.request  # noqa: B018
        except (keystoneauth1.exceptions.EndpointNotFound, openstack.exceptions.ServiceDisabledException):
            raise HostError(Code.NO_DRIVER, f"the cloud has no {self._title} in its service catalog") from None
        return client


def _config(settings: Mapping[str, Any]) -> Any:
    if "clouds_file" not in settings:
        return openstack.config.OpenStackConfig(load_envvars=False)
    file = Path(os.path.expanduser(settings["clouds_file"]))
    return openstack.config.OpenStackConfig(
        config_files=[str(file)],
        secure_files=[str(file.with_name(f"secure{file.suffix}")), *loader.SECURE_FILES],
        vendor_files=[str(file.with_name(f"clouds-public{file.suffix}")), *loader.VENDOR_FILES],
        load_envvars=False,
    )


class Cloud:
    def __init__(self, settings: Mapping[str, Any], entry: str = "cloud") -> None:
        if not isinstance(settings.get(entry), str):
            raise HostError(Code.INVALID, f"{entry}: give the name of an entry in clouds.yaml")
        try:
            region = _config(settings).get_one(
                settings[entry], region_name=settings.get("region"), api_timeout=_SILENCE_SECONDS
            )
            self._connection = connection = openstack.connection.Connection(config=region)
            for adapter in connection.session.session.adapters.values():
                adapter.max_retries = _PATIENCE
            with quiet_clients():
                self.project: str = connection.session.get_project_id()
                used = str(connection.compute.get_endpoint()).rstrip("/")
                self.identity = file_name(f"{self._as_public(used)} {self.project}")
                self.former_identity = file_name(f"{used} {self.project}")
        except Exception as error:
            # Not the words of a YAML parser, which quote the line.
            raise explain(error) or HostError(
                Code.INVALID, f"cannot read clouds.yaml: {type(error).__name__}. Check that file on the minion"
            ) from None
        self.compute = Service(connection, "compute", "Nova", _COMPUTE_VERSION)
        self.network = Service(connection, "network", "Neutron")
        self.image = Service(connection, "image", "Glance")
        self.volume = Service(connection, "block_storage", "Cinder", "3.0")

    def close(self) -> None:
        self._connection.close()

    @property
    def is_administrator(self) -> bool:
        return "admin" in self._access().role_names

    def _access(self) -> Any:
        return self._connection.session.auth.get_access(self._connection.session)

    def _as_public(self, used: str) -> str:
        """Whichever interface this minion uses. Discovery may have added a version to what the catalog says."""
        compute = self._connection.compute
        listed = self._access().service_catalog.get_urls
        own, public = (listed("compute", each, compute.region_name) for each in (compute.interface, "public"))
        return used.replace(own[0].rstrip("/"), public[0].rstrip("/"), 1) if own and public else used
