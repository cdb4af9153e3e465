"""`Database` and `DatabaseUser`, on any minion that runs an engine."""

from typing import cast

from pulumi_salt_host.core.context import MinionContext
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.databases import instance
from pulumi_salt_host.databases.catalog import Accounts, Catalog
from pulumi_salt_host.databases.mariadb_catalog import MariadbCatalog
from pulumi_salt_host.databases.postgresql_catalog import PostgresqlCatalog
from pulumi_salt_host.protocol.databases import ANY_HOST, TITLES, LiveDatabase
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.operations import reads, writes
from pulumi_salt_host.protocol.properties import DatabaseEngine, DatabaseInstanceDatabase, DatabaseInstanceUser


def _catalog(task: Task, engine: DatabaseEngine | None, to_change: bool = False) -> Catalog:
    """An engine that does not answer is an error, and never an empty one."""
    own = instance.find(task)
    if own and engine in (None, own.kept["engine"]):
        if to_change and own.kept["source"]:
            raise HostError(
                Code.INVALID,
                "minion: that minion runs a replica, which takes its databases and users from its source; "
                "give the source's minion",
            )
        candidates = [own.catalog]
    else:
        candidates = [each for each in (PostgresqlCatalog(), MariadbCatalog()) if engine in (None, each.engine)]
    found = [catalog for catalog in candidates if catalog.answers()]
    if len(found) > 1:
        raise HostError(Code.INVALID, "engine: the minion runs both PostgreSQL and MariaDB; set engine to one of them")
    if not found:
        names = " or ".join(TITLES[catalog.engine] for catalog in candidates)
        raise HostError(
            Code.STOPPED,
            f"no {names} on the minion lets its administrator log in over the local socket; start the database server",
        )
    return found[0]


def _instance_has(task: Task, catalog: Catalog) -> tuple[list[str], list[str]]:
    """The databases and users in its own lists, to which a program may have moved one."""
    own = instance.find(task) if catalog.is_instance else None
    return (own.kept["databases"], [user["name"] for user in own.kept["users"]]) if own else ([], [])


def _own_accounts(catalog: Catalog, user: DatabaseInstanceUser, former_host: str | None = None) -> Accounts:
    former = [cast(DatabaseInstanceUser, {**user, "host": former_host})] if former_host else []
    return catalog.own_accounts(catalog.users().get(user["name"], {}), user, *former)


@reads
def list_databases(
    context: MinionContext, task: Task, engine: DatabaseEngine | None
) -> tuple[DatabaseEngine, dict[str, LiveDatabase]]:
    catalog = _catalog(task, engine)
    return catalog.engine, catalog.databases()


@reads
def check_database(
    context: MinionContext, task: Task, engine: DatabaseEngine, wanted: DatabaseInstanceDatabase
) -> None:
    _catalog(task, engine, to_change=True).check_new_database(wanted)


@writes
def put_database(
    context: MinionContext,
    task: Task,
    engine: DatabaseEngine,
    wanted: DatabaseInstanceDatabase,
    description: str,
    is_new: bool,
) -> LiveDatabase:
    with instance.changing(task):
        catalog, name = _catalog(task, engine, to_change=True), wanted["name"]
        if (live := catalog.databases().get(name)) is None and not is_new:
            raise HostError(Code.ABSENT, "the database server no longer has this database. Run `pulumi refresh`")
        catalog.check_database(wanted, live)
        if live is None:
            catalog.create_database(wanted)
        if is_new:
            catalog.make_private([name])
        if description != (live["description"] if live else ""):
            catalog.describe_database(name, description)
        return catalog.databases()[name]


@writes
def drop_database(context: MinionContext, task: Task, engine: DatabaseEngine, name: str, may_wipe: bool) -> None:
    with instance.changing(task):
        catalog = _catalog(task, engine)
        if name in _instance_has(task, catalog)[0]:
            return
        if name in catalog.databases() and not may_wipe and catalog.has_tables(name):
            raise HostError(
                Code.REFUSED,
                "WIPE: the database has tables, which would be lost. The program does not allow that: "
                "set its maxImpact to WIPE in an `up` first, or keep it with the option retainOnDelete",
            )
        catalog.drop_database(name)


@reads
def list_database_users(
    context: MinionContext, task: Task, engine: DatabaseEngine | None
) -> tuple[DatabaseEngine, list[str]]:
    """As `NAME@HOST` where each account is a user of its own."""
    catalog = _catalog(task, engine)
    if catalog.is_instance or catalog.engine == "POSTGRESQL":
        return catalog.engine, list(catalog.users())
    return catalog.engine, [f"{name}@{host}" for name, accounts in catalog.users().items() for host in accounts]


@reads
def read_database_user(
    context: MinionContext, task: Task, engine: DatabaseEngine, declared: DatabaseInstanceUser
) -> DatabaseInstanceUser | None:
    catalog = _catalog(task, engine)
    return catalog.view_of_user(declared, own) if (own := _own_accounts(catalog, declared)) else None


def _check_user(
    catalog: Catalog, wanted: DatabaseInstanceUser, former_host: str | None, to_come: list[str]
) -> Accounts:
    if catalog.engine == "POSTGRESQL" and wanted.get("host", ANY_HOST) != ANY_HOST:
        raise HostError(
            Code.INVALID,
            "host: on PostgreSQL, pg_hba.conf decides where a user may connect from; "
            "leave host out, or declare the user in the users of a DatabaseInstance",
        )
    for name in sorted({*wanted.get("databases", [])} - catalog.databases().keys() - {*to_come}):
        raise HostError(Code.INVALID, f'databases: there is no "{name}". Declare it, and give its output name here')
    if (
        former_host
        and not catalog.is_instance
        and former_host != wanted.get("host", ANY_HOST)
        and _own_accounts(catalog, wanted)
    ):
        raise HostError(
            Code.CONFLICT,
            "host: the database server has another account of this name for that host; drop that account first",
        )
    catalog.check_user(wanted, own := _own_accounts(catalog, wanted, former_host))
    return own


@reads
def check_database_user(
    context: MinionContext,
    task: Task,
    engine: DatabaseEngine,
    wanted: DatabaseInstanceUser,
    former_host: str | None,
    to_come: list[str],
) -> None:
    _check_user(_catalog(task, engine, to_change=True), wanted, former_host, to_come)


@writes
def put_database_user(
    context: MinionContext,
    task: Task,
    engine: DatabaseEngine,
    wanted: DatabaseInstanceUser,
    former_host: str | None,
    revoked: list[str],
) -> DatabaseInstanceUser:
    with instance.changing(task):
        catalog = _catalog(task, engine, to_change=True)
        catalog.put_user(wanted, _check_user(catalog, wanted, former_host, []), revoked)
        return catalog.view_of_user(wanted, _own_accounts(catalog, wanted))


@writes
def drop_database_user(
    context: MinionContext, task: Task, engine: DatabaseEngine, declared: DatabaseInstanceUser
) -> None:
    with instance.changing(task):
        catalog = _catalog(task, engine)
        if declared["name"] in _instance_has(task, catalog)[1]:
            return
        for host in _own_accounts(catalog, declared):
            catalog.drop_account(declared["name"], host)
