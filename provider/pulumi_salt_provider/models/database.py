"""Database instances, and what is in them."""

import ipaddress
import re
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from pulumi_salt_host.plan.databases import LOCALHOST, networks_of
from pulumi_salt_host.protocol.databases import ANY_HOST, BEYOND_DATABASES, OWN_PREFIX
from pulumi_salt_provider.models.base import REPLACE, Choice, Mark, Model, OnChange
from pulumi_salt_provider.models.guest import GuestDns, GuestPlacement, ImageSource, Nics
from pulumi_salt_provider.models.host_object import HostObject
from pulumi_salt_provider.models.minion import GuestMinion
from pulumi_salt_provider.models.scalars import ImageChecksum, Integer, Line, Name, Size, Text, matching
from pulumi_salt_provider.models.state import MinionId

_Named = TypeVar("_Named", "DatabaseInstanceDatabase", "DatabaseInstanceUser")
_MOST = 1000
# PostgreSQL would cut a longer name short.
_NAME_BYTES = 63
_SYSTEM_DATABASES = {"postgres", "template0", "template1", "mysql", "sys", "information_schema", "performance_schema"}
_SYSTEM_USERS = {"postgres", "root", "mysql", "mariadb.sys", "public", "none", "debian-sys-maint"}
# Where its data is, and who gets in and how, follows from other properties.
_OWN_SETTINGS = re.compile(
    r"(loose_|skip_|disable_|enable_)?(data_directory|datadir|basedir|config_file|hba_file|ident_file|include.*|port|socket"
    r"|pid_file|user|unix_socket_directories|listen_addresses|bind_address|networking|name_resolve|grant_tables|ssl"
    r"|ssl_(cert|key)(_file)?|require_secure_transport|primary_conninfo|primary_slot_name|server_id|log_bin|relay_log"
    r"|read_only)"
)
_NEW_INSTANCE = OnChange(REPLACE, "a new instance takes its place, without the data of this one")
_NEW_DATABASE = OnChange(REPLACE, "a new, empty database takes its place")
_NEW_USER = OnChange(REPLACE, "a new user takes its place")


def _engine_name(taken: set[str]) -> AfterValidator:
    def check(name: str) -> str:
        if len(name.encode()) > _NAME_BYTES or name != name.strip() or max(name) > "\uffff":
            raise ValueError(f"give at most {_NAME_BYTES} bytes, with no space at an end and no emoji")
        if name.lower() in {*taken, BEYOND_DATABASES} or name.startswith(("pg_", OWN_PREFIX, "/", "#mysql50#")):
            raise ValueError("the engine or the provider keeps that name, or its prefix, for itself; give another")
        return name

    return AfterValidator(check)


def _network(text: str) -> str:
    try:
        if "%" not in text:
            return str(ipaddress.ip_network(text.strip()))
    except ValueError:
        pass
    raise ValueError('give an address, or a network by its first address, such as "192.0.2.0/24"')


def _user_host(text: str) -> str:
    if (host := text.strip().lower()) in (ANY_HOST, LOCALHOST) or re.fullmatch(r"([0-9]{1,3}\.){1,3}%", host):
        networks_of(host)
        return host
    try:
        network = ipaddress.ip_network(_network(host))
    except ValueError:
        raise ValueError('give "%", an address, or a network such as "192.0.2.0/24" or "192.0.2.%"') from None
    return str(network.network_address if network.num_addresses == 1 else network)


def _as_text(value: object) -> object:
    return (
        ("on" if value else "off")
        if isinstance(value, bool)
        else str(value)
        if isinstance(value, int | float)
        else value
    )


def _settings(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    tidy = {str(name).strip().lower().replace("-", "_"): value for name, value in given.items()}
    if len(tidy) < len(given):
        raise ValueError("two names mean the same setting; give it once")
    for name in tidy:
        if not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}(\.[a-z_][a-z0-9_]{0,62})?", name):
            raise ValueError('give each setting by its name in the engine\'s config, such as "max_connections"')
        if _OWN_SETTINGS.fullmatch(name):
            raise ValueError(f'the provider sets "{name}" itself; remove it')
    return tidy


def _distinct(items: list[_Named]) -> list[_Named]:
    if len({item.name for item in items}) < len(items):
        raise ValueError("two have the same name; give each its own")
    return items


def _password(text: str) -> str:
    if "\0" in text or text.endswith(("\n", "\r")):
        raise ValueError(
            "the password ends in a line break, as one read from a file often does, or has a NUL character; remove that"
        )
    return text


DatabaseName = Annotated[Line, _engine_name(_SYSTEM_DATABASES)]
UserName = Annotated[Line, _engine_name(_SYSTEM_USERS)]
Spelling = Annotated[str, matching(r"[A-Za-z0-9_.@-]{1,64}", 'give a name such as "UTF8" or "en_US.UTF-8"', str.strip)]
Password = Annotated[str, Field(min_length=1, max_length=512), AfterValidator(_password)]
UserHost = Annotated[Line, AfterValidator(_user_host)]
UserDatabases = Annotated[list[DatabaseName], Field(max_length=_MOST), AfterValidator(lambda v: [*dict.fromkeys(v)])]
SettingValue = Annotated[Text, matching(r"[^\r\n]*", "give one line"), BeforeValidator(_as_text)]
Version = Annotated[
    str,
    matching(r"[0-9]{1,3}(\.[0-9]{1,3}){0,2}", 'give a major version, such as "15" or "10.11"', str.strip),
    BeforeValidator(lambda value: str(value) if type(value) is int else value),
]


class DatabaseEngine(Choice):
    """The database server software."""

    POSTGRESQL = "POSTGRESQL"
    MARIADB = "MARIADB"


class DatabaseGuestKind(Choice):
    """Whether a database instance runs in a VM or in a container."""

    VIRTUAL_MACHINE = "VIRTUAL_MACHINE"
    CONTAINER = "CONTAINER"


class DatabaseDeletionPolicy(Choice):
    """What remains when a database instance is deleted. `SNAPSHOT` leaves a last backup on its host, and `DELETE`
    leaves nothing."""

    SNAPSHOT = "SNAPSHOT"
    DELETE = "DELETE"


class DatabaseInstanceDatabase(Model):
    """A database in a `DatabaseInstance`. Removing it from `databases` drops the database, which has the impact
    `WIPE`."""

    name: DatabaseName
    """The database's name, of up to 63 bytes."""

    character_set: Spelling | None = None
    """The database's character set. By default `UTF8` on PostgreSQL, and `utf8mb4` on MariaDB. It cannot be changed
    later."""

    collation: Spelling | None = None
    """The database's collation. On PostgreSQL it is a locale that the instance's guest has, by default `C.UTF-8`. It
    cannot be changed later."""


class DatabaseInstanceUser(Model):
    """A user of a `DatabaseInstance`. Removing it from `users` drops the user, but keeps the tables and other objects
    that the user has created."""

    name: UserName
    """The user's name, of up to 63 bytes."""

    password: Annotated[Password | None, Mark.SECRET] = None
    """The user's password, which is required for a new user. If you leave it out for an existing user, the password
    stays as it is."""

    host: UserHost | None = None
    """The address or network that the user may connect from. The instance's `allowedAddresses` must allow it too. By
    default `%`, which means anywhere."""

    databases: UserDatabases | None = None
    """The names of the databases on which the user has all privileges. Each must be listed in the instance's
    `databases`."""


class DatabaseInstance(HostObject):
    """A PostgreSQL or MariaDB server in a VM or container of its own, called its guest. The data is on a volume that
    outlives the guest. To import an instance, use its name or its id."""

    name: Annotated[Name | None, Mark.ALWAYS_OUTPUT] = None
    """The name of the instance and of its VM or container. By default the resource's name and a random suffix."""

    engine: DatabaseEngine
    """The database server to run: `POSTGRESQL` or `MARIADB`. It cannot be changed later."""

    engine_version: Annotated[Version | None, Mark.ALWAYS_OUTPUT] = None
    """The engine's major version, such as `15` or `10.11`. By default the version that the image has installed, or else
    the one that its package manager offers. It cannot be changed later."""

    kind: Annotated[DatabaseGuestKind | None, Mark.ALWAYS_OUTPUT] = None
    """Whether the instance runs in a VM on libvirt (`VIRTUAL_MACHINE`, the default) or in an LXC container
    (`CONTAINER`). It cannot be changed later."""

    image: ImageSource | None = None
    """A Debian or Ubuntu image, written as for a VM's or container's `image`. It is required for a new instance.
    Changing it gives the instance a new root disk, and keeps the data."""

    image_checksum: ImageChecksum | None = None
    """The checksum that `image` is checked against."""

    flavor: Annotated[Line | None, Mark.SETTING] = None
    """The id or name of a flavor, which is a named set of sizes such as `m1.medium`. The instance's guest takes from
    the flavor each size that you do not set here."""

    vcpus: Annotated[Integer | None, Field(ge=1, le=4096)] = None
    """The number of virtual CPUs. Overrides the flavor's count."""

    memory: Annotated[Size | None, Mark.ALWAYS_OUTPUT] = None
    """The amount of memory, such as `4GiB`. Overrides the flavor's memory. The engine's caches are sized from it, so a
    change restarts the engine."""

    size: Size
    """The size of the volume that holds the data, such as `50GiB`. The volume can grow while the engine runs, but
    cannot shrink."""

    storage_pool: Line | None = None
    """For an instance in a VM: the storage pool for the root disk and the data volume. By default the host's default
    pool."""

    host: Annotated[Line | None, Mark.ALWAYS_OUTPUT] = None
    """The minion that runs the instance's VM or container. If you leave this out, the provider chooses a minion that
    has room. An instance in a VM can move to another host."""

    placement: Annotated[GuestPlacement | None, Mark.SETTING] = None
    """Rules for choosing the instance's host: a Salt target, and groups of guests to keep apart or together."""

    nics: Annotated[Nics | None, Field(max_length=32)] = None
    """The network interfaces of the instance's VM or container."""

    dns: GuestDns | None = None
    """The name servers and search domains of the instance's VM or container."""

    minion: GuestMinion | None = None
    """The Salt minion settings of the instance's VM or container, which is always enrolled as a minion. If the image
    does not have Salt, set `install`."""

    settings: Annotated[dict[str, SettingValue] | None, Field(max_length=512), BeforeValidator(_settings)] = None
    """Settings of PostgreSQL or MariaDB, by their names in the engine's config, such as `max_connections`. The preview
    says whether a change needs a restart."""

    allowed_addresses: Annotated[list[Annotated[Line, AfterValidator(_network)]] | None, Field(max_length=64)] = None
    """The IP addresses and networks that users may connect from. By default all are allowed."""

    databases: Annotated[
        Annotated[list[DatabaseInstanceDatabase], AfterValidator(_distinct)] | None, Field(max_length=_MOST)
    ] = None
    """The databases to create in the instance. Removing an entry drops that database. Databases that were never in this
    list are left alone."""

    users: Annotated[
        Annotated[list[DatabaseInstanceUser], AfterValidator(_distinct)] | None, Field(max_length=_MOST)
    ] = None
    """The users to create in the instance. Removing an entry drops that user. Users that were never in this list are
    left alone."""

    restore_point: Annotated[Line | None, _NEW_INSTANCE] = None
    """The backup from which a new instance gets its data: the id of a `DatabaseBackup`, or of the last backup that a
    deleted instance has left. Removing this property changes nothing."""

    replica_of: Annotated[Line | None, _NEW_INSTANCE] = None
    """The id or name of another instance, of which this instance is a read-only replica. Removing this property
    promotes the replica."""

    deletion_policy: Annotated[DatabaseDeletionPolicy | None, Mark.SETTING] = None
    """What remains when the instance is deleted. By default `SNAPSHOT`, which leaves a last backup on the instance's
    host. `DELETE` leaves nothing."""


class DatabaseInstanceOutputs(Model):
    hostname: str
    """The address that clients connect to."""

    port: int
    """The port that clients connect to: 5432 for PostgreSQL, and 3306 for MariaDB."""

    minion_id: str
    """The Salt minion id of the instance's VM or container."""

    ca_certificate: str
    """The certificate, in PEM, of the authority that signs the server's TLS certificate. Clients can verify the server
    with it. It stays the same for the instance's life."""

    connection_uris: Annotated[dict[str, str], Mark.SECRET]
    """A connection URI for each user, by user name. Each URI names the user's first database, and asks for TLS."""

    status: str
    """`ACTIVE` if the instance is healthy. Otherwise it describes what the next `pulumi up` will repair, such as
    `its engine does not run`."""


class InEngine(HostObject):
    minion: Annotated[MinionId, _NEW_DATABASE]
    """The id of the minion that runs PostgreSQL or MariaDB, such as the output `minionId` of a `DatabaseInstance`."""

    engine: Annotated[DatabaseEngine | None, Mark.ALWAYS_OUTPUT, _NEW_DATABASE] = None
    """The database server to use on the minion. By default the one that runs there."""


class Database(InEngine):
    """A database on any minion that runs PostgreSQL or MariaDB. A database that has tables is deleted only if its
    `maxImpact` is `WIPE`. To import a database, use the id `MINION/NAME` or `MINION/ENGINE/NAME`."""

    name: Annotated[DatabaseName | None, Mark.ALWAYS_OUTPUT, _NEW_DATABASE] = None
    """The database's name. By default the resource's name and a random suffix."""

    character_set: Annotated[Spelling | None, Mark.ALWAYS_OUTPUT] = None
    """The database's character set. By default the server's own on PostgreSQL, and `utf8mb4` on MariaDB. It cannot be
    changed later."""

    collation: Annotated[Spelling | None, Mark.ALWAYS_OUTPUT] = None
    """The database's collation. On PostgreSQL it is a locale that the minion has. It cannot be changed later."""

    description: Annotated[Line | None, Field(max_length=1024)] = None
    """A description, which is stored as the database's SQL comment."""


class DatabaseUser(InEngine):
    """A database user on any minion that runs PostgreSQL or MariaDB. Deleting the user keeps the tables and other
    objects that it has created. To import a user, use the id `MINION/NAME` or `MINION/ENGINE/NAME`. If MariaDB has
    several accounts with that name, write the name as `NAME@HOST`."""

    minion: Annotated[MinionId, _NEW_USER]
    """The id of the minion that runs PostgreSQL or MariaDB, such as the output `minionId` of a `DatabaseInstance`."""

    engine: Annotated[DatabaseEngine | None, Mark.ALWAYS_OUTPUT, _NEW_USER] = None
    """The database server to use on the minion. By default the one that runs there."""

    name: Annotated[UserName | None, Mark.ALWAYS_OUTPUT, _NEW_USER] = None
    """The user's name. By default the resource's name and a random suffix."""

    password: Annotated[Password | None, Mark.SECRET] = None
    """The user's password, which is required for a new user. If you leave it out for an existing user, the password
    stays as it is."""

    host: Annotated[UserHost | None, Mark.ALWAYS_OUTPUT] = None
    """On MariaDB: the address or network that the user may connect from, or `localhost`. By default `%`, which means
    anywhere."""

    databases: Annotated[UserDatabases | None, Mark.ALWAYS_OUTPUT] = None
    """The names of the databases on which the user has all privileges."""


class DatabaseBackup(HostObject):
    """A consistent dump of all databases and users of a `DatabaseInstance`, taken once when this resource is created.
    It is stored on the instance's host, and outlives the instance. To import a backup, use `HOST/NAME` or its id."""

    instance: Annotated[Line, OnChange(REPLACE, "a new backup is taken, and the old one is lost")]
    """The id or name of the `DatabaseInstance` to back up."""

    name: Annotated[Name | None, Mark.ALWAYS_OUTPUT] = None
    """A display name. By default the resource's name and a random suffix."""


class DatabaseBackupOutputs(Model):
    host: str
    """The host that stores the backup."""

    path: str
    """The path of the backup on its host. The file is SQL, compressed with gzip."""

    engine: DatabaseEngine
    """The engine of the instance that was backed up."""

    engine_version: str
    """The major version of the engine that was backed up. An instance of this or a later major version can be restored
    from the backup."""

    created_at: str
    """When the backup began, in UTC."""
