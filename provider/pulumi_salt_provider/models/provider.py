from typing import Annotated, Any

from pydantic import AfterValidator, Field

from pulumi_salt_provider.models.base import Mark, Model
from pulumi_salt_provider.models.choices import Impact
from pulumi_salt_provider.models.scalars import Duration, Line, matching


def _at_least_a_second(seconds: int) -> int:
    if not seconds:
        raise ValueError('give a second or more, such as "30s"')
    return seconds


class ProviderSettings(Model):
    """How the provider reaches Salt: through salt-api (`apiUrl`), or directly on the master (`masterConfig`). With
    neither, Salt runs embedded in the provider, and the only host is this machine, named `local`."""

    api_url: (
        Annotated[
            str,
            matching(
                r"(?i:https?)://[^\s/@]+(/\S*)?",
                'give salt-api\'s URL, such as "https://salt.example.com:8000", without credentials',
                lambda value: value.strip().rstrip("/"),
            ),
        ]
        | None
    ) = None
    """The URL of salt-api, such as `https://salt.example.com:8000`. Environment: `SALTAPI_URL`."""

    username: Line | None = None
    """The salt-api user. Environment: `SALTAPI_USER`."""

    password: Annotated[str | None, Mark.SECRET] = None
    """The password of the salt-api user. Environment: `SALTAPI_PASS`."""

    eauth: Line | None = None
    """The external authentication system with which salt-api checks the user. By default `pam`. Environment:
    `SALTAPI_EAUTH`."""

    ca_bundle: Line | None = None
    """The path of a PEM file with the certificate authorities that salt-api's certificate is checked against. By
    default the system's authorities are used. Environment: `SALTAPI_CA_BUNDLE`."""

    insecure: bool | None = None
    """Whether to accept any TLS certificate from salt-api, and to allow an `http://` URL."""

    master_config: Line | None = None
    """The path of the Salt master's config file. Set it in place of `apiUrl` when Pulumi runs on the master itself.
    Environment: `SALT_MASTER_CONFIG`."""

    host_settings: Annotated[dict[str, Any] | None, Mark.SECRET] = None
    """For embedded Salt: the settings that a minion would have under the key `pulumi` in its pillar or config, such as
    `libvirt`, `lxc` and `endpoints`. Environment: `SALT_HOST_SETTINGS`, which is the path of a YAML file with these
    settings."""

    hosts: Line | None = None
    """A Salt compound target for the minions that can run VMs or containers. Only these minions are asked when the
    provider places, lists or searches for a guest. By default they are the minions that have a driver, such as libvirt
    or LXC, and the Salt modules from `pulumi-salt install`. Environment: `SALT_HOSTS`."""

    response_timeout: Annotated[Duration, AfterValidator(_at_least_a_second)] | None = None
    """How long a minion may take to begin a job before it counts as not answering. By default `30s`. Environment:
    `SALT_RESPONSE_TIMEOUT`."""

    query_functions: Annotated[list[Line] | None, Field(max_length=256)] = None
    """Salt functions, or globs of them, that `query` may call besides those that it knows to be read-only. They run in
    every preview, and the salt-api user needs the right to `pulumi_host.apply` for them."""

    max_impact: Impact | None = None
    """The highest impact that an update may have, for resources that do not set their own `maxImpact`. A change with a
    higher impact fails the preview."""
