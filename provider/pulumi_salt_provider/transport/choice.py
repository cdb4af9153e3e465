"""Which way of reaching Salt the settings and the environment choose."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pulumi_salt_provider.errors import InvalidInputs
from pulumi_salt_provider.models.provider import ProviderSettings
from pulumi_salt_provider.models.validation import validate
from pulumi_salt_provider.models.yaml_text import load_yaml
from pulumi_salt_provider.transport.adapter import Adapter
from pulumi_salt_provider.transport.channel import Patience
from pulumi_salt_provider.transport.dispatcher import Dispatcher
from pulumi_salt_provider.transport.embedded import EmbeddedAdapter

VARIABLES = {
    "apiUrl": "SALTAPI_URL",
    "username": "SALTAPI_USER",
    "password": "SALTAPI_PASS",
    "eauth": "SALTAPI_EAUTH",
    "caBundle": "SALTAPI_CA_BUNDLE",
    "masterConfig": "SALT_MASTER_CONFIG",
    "hosts": "SALT_HOSTS",
    "responseTimeout": "SALT_RESPONSE_TIMEOUT",
}
_HOST_SETTINGS = "SALT_HOST_SETTINGS"
# Each of these chooses a way. Among variables, the first wins.
_WAYS = ("apiUrl", "masterConfig", "hostSettings")


def chosen_way(settings: Mapping[str, Any]) -> str | None:
    given = [name for name in _WAYS if name in settings]
    if len(given) > 1:
        raise InvalidInputs((given[1], f"it is for another way of reaching Salt than {given[0]}; give only one"))
    return given[0] if given else None


def _from_file(environment: Mapping[str, str]) -> Any:
    if not (path := environment.get(_HOST_SETTINGS)):
        return {}
    try:
        content = load_yaml(Path(path).expanduser().read_bytes()) or {}
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise InvalidInputs((_HOST_SETTINGS, f"cannot read {path}: {reason}")) from None
    if not isinstance(content, dict):
        raise InvalidInputs((_HOST_SETTINGS, f"{path} must hold what a minion has under `pulumi:`"))
    return content


def _inherited(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: environment[variable] for name, variable in VARIABLES.items() if environment.get(variable)}


def _only(values: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: values[name] for name in names if name in values}


def make_dispatcher(settings: Mapping[str, Any], environment: Mapping[str, str]) -> Dispatcher:
    """`settings` are validated already."""
    values = validate(ProviderSettings, _only(_inherited(environment), "hosts", "responseTimeout")) | dict(settings)
    patience = Patience(response=values.get("responseTimeout", Patience.response))
    return Dispatcher(make_adapter(settings, environment), patience, values.get("hosts"))


def make_adapter(settings: Mapping[str, Any], environment: Mapping[str, str]) -> Adapter:
    inherited = _inherited(environment)
    way = chosen_way(settings) or next((name for name in _WAYS if name in inherited), "hostSettings")
    if way == "hostSettings":
        return EmbeddedAdapter(settings["hostSettings"] if way in settings else _from_file(environment))
    values = {**inherited, **settings}
    if way == "masterConfig":
        from pulumi_salt_provider.transport.master import MasterAdapter

        return MasterAdapter(values["masterConfig"])

    from pulumi_salt_provider.transport.salt_api import SaltApi, SaltApiAdapter

    values = validate(
        ProviderSettings, _only(values, "apiUrl", "username", "password", "eauth", "caBundle", "insecure")
    )
    for name in ("username", "password"):
        if name not in values:
            raise InvalidInputs((name, f"salt-api needs it; set it in the provider's config, or set {VARIABLES[name]}"))
    url, insecure = values["apiUrl"], values.get("insecure", False)
    if url.lower().startswith("http:") and not insecure:
        raise InvalidInputs(("apiUrl", "http:// would send the password in clear; use https://, or set insecure"))
    eauth = values.get("eauth", "pam")
    return SaltApiAdapter(SaltApi(url, values["username"], values["password"], eauth, values.get("caBundle"), insecure))
