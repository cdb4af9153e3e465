"""One connection to a cloud's Nova, which the items of a job share."""

import os
import re
import urllib.parse
from collections.abc import Iterator, Mapping
from typing import Any

import keystoneauth1.exceptions
import openstack
import urllib3

from pulumi_salt_host.core.files import file_name
from pulumi_salt_host.drivers.nova.quiet import quiet_clients
from pulumi_salt_host.protocol.errors import Code, HostError

# OpenStack Rocky: flavors have descriptions and list their extra specs, and a rebuild takes user data.
_VERSION = "2.61"
# The last with Nova's own view of images and networks, which spares us two more services.
WITH_PROXIES = "2.35"
_SILENCE_SECONDS = 60
# A request that is refused for its rate has not been carried out, so any may be sent again.
_PATIENCE = urllib3.Retry(
    total=8, connect=0, read=False, other=0, status_forcelist=[429], allowed_methods=None, backoff_factor=0.5
)
_CODES = {400: Code.INVALID, 401: Code.FORBIDDEN, 403: Code.FORBIDDEN}


class NotFound(HostError):
    """Not ABSENT, which speaks of a guest: it may be any other thing that the request names."""


def explain(error: Exception) -> HostError | None:
    if isinstance(error, HostError):
        return error
    if isinstance(error, keystoneauth1.exceptions.Unauthorized):
        return HostError(Code.FORBIDDEN, "the cloud refused the login; check its entry in clouds.yaml")
    if isinstance(error, keystoneauth1.exceptions.ConnectionError | keystoneauth1.exceptions.DiscoveryFailure):
        # A query may hold a secret name as a pattern, which the provider would not know for that secret.
        return HostError(Code.UNREACHABLE, "the cloud does not answer: " + re.sub(r"\?\S+", "", str(error)))
    if isinstance(error, keystoneauth1.exceptions.ClientException | openstack.exceptions.SDKException | OSError):
        return HostError(Code.FAILED, f"OpenStack: {error}")
    return None


def _reason(response: Any) -> str:
    try:
        (fault,) = response.json().values()
        return str(fault["message"])
    except (ValueError, LookupError, TypeError, AttributeError):
        return f"HTTP {response.status_code}"


class Cloud:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        if not isinstance(settings.get("cloud"), str):
            raise HostError(Code.INVALID, "cloud: give the name of an entry in clouds.yaml")
        files = [os.path.expanduser(settings["clouds_file"])] if "clouds_file" in settings else None
        try:
            config = openstack.config.OpenStackConfig(config_files=files, load_envvars=False)
            region = config.get_one(settings["cloud"], region_name=settings.get("region"), api_timeout=_SILENCE_SECONDS)
            self._connection = openstack.connection.Connection(config=region)
            for adapter in self._connection.session.session.adapters.values():
                adapter.max_retries = _PATIENCE
            self._compute = self._connection.compute
            project = self._connection.session.get_project_id()
            self.identity = file_name(f"{self._compute.get_endpoint().rstrip('/')} {project}")
        except Exception as error:
            # Not the words of a YAML parser, which quote the line.
            raise explain(error) or HostError(
                Code.INVALID, f"cannot read clouds.yaml: {type(error).__name__}"
            ) from None

    def close(self) -> None:
        self._connection.close()

    def call(self, method: str, *path: str, body: object = None, version: str = _VERSION, **query: str) -> Any:
        url = "/" + "/".join(urllib.parse.quote(part, safe="") for part in path)
        with quiet_clients():
            response = self._compute.request(
                url, method, json=body, params=query, microversion=version, raise_exc=False
            )
        if not response.ok:
            kind = NotFound if response.status_code == 404 else HostError
            raise kind(_CODES.get(response.status_code, Code.FAILED), f"Nova: {_reason(response)}")
        return response.json() if response.content else None

    def listed(self, key: str, *path: str, version: str = _VERSION, **query: str) -> Iterator[dict[str, Any]]:
        """Page by page. Only the marker of a link is used: behind a proxy its address may be an inner one."""
        while True:
            page = self.call("GET", *path, body=None, version=version, **query)
            yield from page[key]
            onward = next((link["href"] for link in page.get(f"{key}_links", []) if link["rel"] == "next"), None)
            if not (onward and page[key]):
                return
            query["marker"] = urllib.parse.parse_qs(urllib.parse.urlsplit(onward).query)["marker"][0]
