import json
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, Field

from pulumi_salt_host.protocol.words import MINION_ID
from pulumi_salt_provider.models.base import Model
from pulumi_salt_provider.models.scalars import Checksum, Line, matching

T = TypeVar("T")
_MOST_LEVELS = 20
_MOST_CHARACTERS = 1024**2
# Keys that follow from something else, with the cure.
_TAKEN_KEYS = {
    "id": "give minion.id",
    "master": "give minion.masters",
    "grains": "give minion.grains",
    "pki_dir": "the provider puts the minion's key in Salt's default pki_dir",
}


def _is_deeper(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper(item, levels - 1) for item in items)


def bounded(values: T) -> T:
    if _is_deeper(values, _MOST_LEVELS):
        raise ValueError(f"give at most {_MOST_LEVELS} levels of maps and lists")
    if len(json.dumps(values, ensure_ascii=False, default=str)) > _MOST_CHARACTERS:
        raise ValueError("give at most 1 MiB in all")
    return values


FreeValues = Annotated[dict[Line, Any], AfterValidator(bounded)]


def _free_keys(config: dict[str, Any]) -> dict[str, Any]:
    for key in sorted(config.keys() & _TAKEN_KEYS.keys()):
        raise ValueError(f'remove "{key}"; {_TAKEN_KEYS[key]}')
    return config


class GuestMinionInstall(Model):
    """Installs Salt with the salt-bootstrap script, if the guest does not have Salt. The guest needs curl or wget."""

    version: Annotated[str, matching(r"latest|[0-9]{4}(\.[0-9]+)?", 'give a version, such as "3008.4"')] | None = None
    """The version of Salt to install, such as `3008`, `3008.4` or `latest`. By default the master's major version,
    since Salt supports no minion that is newer than its master. If the guest already has Salt, that version stays."""

    script_url: Annotated[Line, matching(r"https?://\S+", "give an http:// or https:// URL", str.strip)] | None = None
    """The URL from which the guest fetches the bootstrap script. By default the Salt project's latest release of the
    script."""

    script_checksum: Checksum | None = None
    """The bootstrap script's checksum, as `sha256:` and 64 hex digits. A script that does not match is not run."""


class GuestMinion(Model):
    """Enrols a VM or container as a minion of the Salt master. The master accepts the minion's key before the guest
    boots."""

    id: Annotated[str, matching(MINION_ID, 'give up to 253 letters, digits, "_", "." or "-"')] | None = None
    """The minion id. By default the name that the guest has when it is enrolled."""

    masters: Annotated[list[Line] | None, Field(min_length=1, max_length=16)] = None
    """The addresses at which the guest reaches the Salt master. By default the addresses that the guest's host uses."""

    grains: Annotated[FreeValues | None, Field(max_length=256)] = None
    """Static grains to write into the minion's config."""

    config: Annotated[Annotated[FreeValues, AfterValidator(_free_keys)] | None, Field(max_length=256)] = None
    """Further settings to write into the minion's config."""

    install: GuestMinionInstall | None = None
    """Installs Salt if the guest does not have it. An empty object, `{}`, installs the master's major version."""

    highstate: bool | None = None
    """Whether to apply the highstate each time that the provider has started or restarted the guest. By default
    false."""
