"""Brings an instance's guest to what is wanted, from whatever is there."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from pulumi_salt_host.core.files import read_json, write_json
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.databases import guest_system
from pulumi_salt_host.databases.mariadb_server import MariadbServer
from pulumi_salt_host.databases.postgresql_server import PostgresqlServer
from pulumi_salt_host.databases.server import DATA, FOLDER, Server
from pulumi_salt_host.protocol.databases import ANY_HOST, ANYWHERE, OWN_PREFIX, KeptServer, Source, Told, WantedServer
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import DatabaseInstanceUser

FORMAT = 1
_NOTE = FOLDER / "instance.json"
_SERVERS: dict[str, type[Server]] = {"POSTGRESQL": PostgresqlServer, "MARIADB": MariadbServer}
_FOLLOW_SECONDS = 120
REPLICA = f"{OWN_PREFIX}replica_"


def find(task: Task, instance: str | None = None) -> Server | None:
    """The one on this minion."""
    kept: KeptServer | None = read_json(_NOTE, FORMAT)
    if kept and instance not in (None, kept["id"]):
        raise HostError(Code.FAILED, f"the instance's guest holds the data of another instance, {kept['id']}")
    return _SERVERS[kept["engine"]](kept, task) if kept else None


def running(task: Task, instance: str) -> Server:
    server = find(task, instance)
    if not (server and server.kept["hasData"] and server.catalog.answers()):
        raise HostError(Code.STOPPED, "its engine does not run. Run `pulumi refresh` and `up` in the stack that has it")
    return server


def keep(server: Server) -> None:
    write_json(_NOTE, server.kept)


@contextmanager
def changing(task: Task) -> Iterator[None]:
    with task.lock("database", "waiting for another change to the database engine"):
        yield


def _blank_note(wanted: WantedServer, version: str) -> KeptServer:
    return KeptServer(
        format=FORMAT,
        id=wanted["id"],
        engine=wanted["engine"],
        version=version,
        hasData=False,
        isOpen=False,
        memory=0,
        size=0,
        addresses=[],
        source=None,
        settings={},
        applied={},
        observed={},
        allowedAddresses=[],
        databases=[],
        users=[],
        secretPaths=[],
    )


def as_wanted(server: Server, wanted: WantedServer, is_open: bool = True) -> Server:
    """Nothing is changed by that."""
    source = (wanted["source"] or server.kept["source"]) if wanted["isReplica"] else None
    if wanted["isReplica"] and source is None:
        raise HostError(
            Code.FAILED,
            "replicaOf: the instance does not replicate yet, and its source could not be asked. "
            "Check that the source runs, and run this again",
        )
    users = [cast(DatabaseInstanceUser, {k: v for k, v in user.items() if k != "password"}) for user in wanted["users"]]
    kept = server.kept.copy()
    kept.update({"memory": wanted["memory"], "size": wanted["size"], "settings": wanted["settings"], "users": users})
    kept.update({"isOpen": is_open, "source": source, "databases": [each["name"] for each in wanted["databases"]]})
    kept.update({"allowedAddresses": wanted["allowedAddresses"], "secretPaths": wanted["secretPaths"]})
    return type(server)(kept, server.task)


def prepare(task: Task, wanted: WantedServer) -> Server:
    """Up to where its engine could start."""
    # Only now: every job of every host loads this module, and x509 is slow to import.
    from pulumi_salt_host.databases import certificates

    guest_system.require_supported()
    guest_system.mount_volume(task, wanted)
    found, kind = find(task, wanted["id"]), _SERVERS[wanted["engine"]]
    has_data = bool(found and found.kept["hasData"])
    if not has_data and (not wanted["isNew"] or (found is None and DATA.exists())):
        raise HostError(
            Code.FAILED,
            f"{_NOTE} is missing from the instance's data volume, so nothing on the volume is touched. "
            "Put that file back",
        )
    version = found.kept["version"] if found and has_data else wanted["version"]
    if wanted["version"] not in (None, version):
        raise HostError(Code.INVALID, f"engineVersion: the instance's data is of version {version}; give that version")
    version = version or (wanted["source"]["at"]["version"] if wanted["source"] else None)
    version = guest_system.install(task, kind, wanted, version)
    server = found if found and has_data else kind(_blank_note(wanted, version), task)
    guest_system.give_data_to(server.account)
    server.kept["addresses"] = guest_system.addresses()
    certificates.issue(server, server.kept["addresses"])
    keep(server)
    return server


def make_empty(server: Server) -> None:
    """Of one that has no data yet, whatever an earlier try has left."""
    assert not server.kept["hasData"]
    server.check_settings()
    server.stop()
    shutil.rmtree(DATA, ignore_errors=True)
    DATA.mkdir(mode=0o700)
    shutil.chown(DATA, server.account, server.account)
    server.task.report("making the data folder")
    if source := server.kept["source"]:
        if source["at"]["version"] != server.kept["version"]:
            raise HostError(
                Code.INVALID,
                f"engineVersion: the replica's source has version {source['at']['version']}; give that version",
            )
        server.copy_source(source)
    else:
        server.initialize()


def changed_settings(before: Server, after: Server) -> dict[str, str | None]:
    """With those that were changed by hand."""
    applied, wanted = before.kept["applied"], after.all_settings()
    names = {name for name in applied | wanted if applied.get(name) != wanted.get(name)}
    names |= before.changed_by_hand().keys()
    return {name: wanted.get(name) for name in sorted(names)}


def check_contents(server: Server, wanted: WantedServer) -> None:
    if source := server.kept["source"]:
        own = wanted["allowedAddresses"]
        if wanted["engine"] == "MARIADB" and own is not None and {*own} != {*source["allowedAddresses"]}:
            raise HostError(
                Code.INVALID, "allowedAddresses: a MariaDB replica takes this list from its source; leave it out"
            )
        return
    catalog = server.catalog
    databases, users = catalog.databases(), catalog.users()
    for database in wanted["databases"]:
        catalog.check_database(database, databases.get(database["name"]))
    for user in wanted["users"]:
        catalog.check_user(user, users.get(user["name"], {}))


def check_promotion(server: Server, wanted: WantedServer) -> None:
    """Its source's limits end with it, and its source's passwords do not."""
    if wanted["isReplica"] or not (source := server.kept["source"]):
        return
    if wanted["allowedAddresses"] is None and source["allowedAddresses"] != ANYWHERE:
        raise HostError(
            Code.INVALID,
            "allowedAddresses: once promoted, the replica would be open to every address; "
            "give the allowedAddresses of its source",
        )
    limited = {user["name"] for user in source["users"] if user.get("host", ANY_HOST) != ANY_HOST}
    if limited - {user["name"] for user in wanted["users"]}:
        raise HostError(
            Code.INVALID,
            "users: once promoted, the replica would no longer limit its users to their hosts; "
            "give the users of its source",
        )


def dismiss_replicas(server: Server) -> None:
    """Their accounts have come with another instance's data."""
    for user in (name for name in server.catalog.users() if name.startswith(REPLICA)):
        server.dismiss(user)


def apply_settings(before: Server, after: Server, may_restart: bool) -> None:
    """An engine that does not come back gets its former settings again."""
    settings, was_running = after.all_settings(), before.state() == "active"
    changed = changed_settings(before, after) if was_running else {}
    fixed = after.needing_restart(changed) if was_running else []
    if fixed and not may_restart:
        reason = f"{', '.join(fixed)} would need a restart, which the preview did not show"
        raise HostError(Code.ABOVE_CEILING, f"{reason}. Run `pulumi refresh`")
    if settings != before.kept["applied"]:
        after.check_settings()
    try:
        if was_running:
            after.forget_overrides(changed)
        if was_running and not fixed:
            after.write_files(settings)
            after.reload(changed)
        else:
            after.stop()
            after.start(settings)
    except HostError as error:
        if error.code is Code.FAILED and before.kept["applied"]:
            before.start(before.kept["applied"])
            outcome = "the instance runs with its previous settings again"
            raise HostError(error.code, f"settings: {outcome}, since {error.message}") from None
        raise
    live = after.live_settings()
    after.kept["applied"], after.kept["observed"] = settings, {name: live[name] for name in settings if name in live}
    keep(after)


def _apply_contents(server: Server, wanted: WantedServer, told: Told) -> None:
    catalog = server.catalog
    server.task.report("making its databases and users")
    databases = catalog.databases()
    for database in (each for each in wanted["databases"] if each["name"] not in databases):
        catalog.create_database(database)
    catalog.make_private([*server.kept["databases"], *(databases.keys() & {"postgres", "template1"})])
    users = catalog.users()
    for user in wanted["users"]:
        catalog.put_user(user, users.get(user["name"], {}), told["revoked"].get(user["name"], []))
    for name in told["droppedUsers"]:
        for host in users.get(name, {}):
            catalog.drop_account(name, host)
    # Last, so that a run that fails has lost nothing.
    for name in told["droppedDatabases"]:
        catalog.drop_database(name)


def _follow(server: Server, source: Source, wanted: WantedServer) -> None:
    def has_all() -> bool:
        accounts = (catalog := server.catalog).users()
        views = ((user, catalog.view_of_user(user, accounts.get(user["name"], {}))) for user in wanted["users"])
        has_users = all(
            user["name"] in accounts and user.get("password") == view.get("password") for user, view in views
        )
        return has_users and {*server.kept["databases"]} <= catalog.databases().keys()

    server.follow(source)
    if not server.task.wait(
        "waiting for the replica to follow its source", server.is_following, _FOLLOW_SECONDS, harmless=True
    ):
        raise HostError(
            Code.FAILED,
            "the replica does not follow its source. Run `journalctl -u database` in the replica's guest to see why",
        )
    if not server.task.wait(
        "waiting for the source's users to reach the replica", has_all, _FOLLOW_SECONDS, harmless=True
    ):
        reason = (
            "some of the declared users and databases have not arrived from the source, "
            "and a replica cannot have its own"
        )
        raise HostError(
            Code.FAILED,
            f"users: {reason}. Leave users and databases out, or run `up` again once the replica has caught up",
        )


def converge(task: Task, wanted: WantedServer, told: Told) -> Server:
    before = prepare(task, wanted)
    after = as_wanted(before, wanted)
    if not before.kept["hasData"]:
        make_empty(as_wanted(before, wanted, is_open=False))
        before.kept["hasData"] = after.kept["hasData"] = True
        keep(before)
    is_running = before.state() == "active"
    if is_running or (before.kept["source"] and not wanted["isReplica"]):
        # It may be starting still, and a replica takes its source's last changes in before it is promoted.
        if not before.catalog.answers():
            before.start(before.kept["applied"])
        if before.kept["source"] and not wanted["isReplica"]:
            check_promotion(before, wanted)
            before.promote()
            dismiss_replicas(before)
        check_contents(after, wanted)
    apply_settings(before, after, told["restart"] or not before.kept["isOpen"])
    if not is_running:
        check_contents(after, wanted)
    if not wanted["isReplica"]:
        _apply_contents(after, wanted, told)
    elif source := wanted["source"]:
        _follow(after, source, wanted)
    return after


def allowed_of(server: Server) -> list[str]:
    allowed = (server.kept["source"] or server.kept)["allowedAddresses"]
    return ANYWHERE if allowed is None else allowed
