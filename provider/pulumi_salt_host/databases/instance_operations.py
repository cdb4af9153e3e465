"""What the provider asks of an instance's own minion."""

import gzip

from pulumi_salt_host.core.context import MinionContext
from pulumi_salt_host.core.streams import pieces
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.databases import guest_system, instance, streams
from pulumi_salt_host.databases.server import CERTIFICATE, KEY, Server
from pulumi_salt_host.protocol.databases import Address, ServerView, Source, Told, WantedServer
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.operations import reads, writes
from pulumi_salt_host.protocol.properties import DatabaseInstanceDatabase, DatabaseInstanceUser


def _address(server: Server) -> Address:
    # Only now: every job of every host loads this module, and x509 is slow to import.
    from pulumi_salt_host.databases import certificates

    return Address(
        addresses=guest_system.addresses(), caCertificate=certificates.authority(), version=server.kept["version"]
    )


def _trouble(server: Server, at: Address) -> str | None:
    from pulumi_salt_host.databases import certificates

    if not server.kept["isOpen"]:
        return "it takes no clients"
    if not server.has_its_files():
        return "its config was changed"
    if not certificates.is_issued_for(at["addresses"]):
        return "its certificate is for another address"
    return "it does not follow its source" if server.kept["source"] and not server.is_following() else None


def _view(server: Server, databases: list[str], users: list[DatabaseInstanceUser]) -> ServerView:
    kept, catalog, at = server.kept, server.catalog, _address(server)
    live, accounts = catalog.databases(), catalog.users()
    return ServerView(
        at=at,
        memory=kept["memory"],
        size=kept["size"],
        settings=kept["settings"] | server.changed_by_hand(),
        allowedAddresses=kept["allowedAddresses"],
        databases=[
            DatabaseInstanceDatabase(name=n, characterSet=live[n]["characterSet"], collation=live[n]["collation"])
            for n in databases
            if n in live
        ],
        users=[catalog.view_of_user(user, accounts[user["name"]]) for user in users if user["name"] in accounts],
        trouble=_trouble(server, at),
        secretPaths=kept["secretPaths"],
    )


@reads
def read_instance(
    context: MinionContext,
    task: Task,
    instance_id: str,
    databases: list[str] | None,
    users: list[DatabaseInstanceUser],
) -> ServerView:
    """`users` brings passwords to compare, and None asks for the databases that were declared last."""
    server = instance.running(task, instance_id)
    # What was declared is known here, also of a run that did not end.
    asked = {user["name"]: user for user in users}
    for user in server.kept["users"]:
        asked[user["name"]] = {**asked.get(user["name"], user), **user}
    return _view(server, server.kept["databases"] if databases is None else databases, list(asked.values()))


@reads
def read_access(context: MinionContext, task: Task, instance_id: str) -> tuple[list[str], list[DatabaseInstanceUser]]:
    """Who may come from where. A replica tells what it has last heard from its source."""
    server = instance.running(task, instance_id)
    return instance.allowed_of(server), (server.kept["source"] or server.kept)["users"]


@reads
def check_instance(context: MinionContext, task: Task, wanted: WantedServer) -> list[str]:
    """Refuses what an update would. Returns the settings that need a restart."""
    before = instance.running(task, wanted["id"])
    after = instance.as_wanted(before, wanted)
    instance.check_promotion(before, wanted)
    instance.check_contents(after, wanted)
    if changed := instance.changed_settings(before, after):
        after.check_settings()
    return after.needing_restart(changed)


@writes
def converge_instance(context: MinionContext, task: Task, wanted: WantedServer, told: Told) -> ServerView:
    with instance.changing(task):
        server = instance.converge(task, wanted, told)
        return _view(server, server.kept["databases"], wanted["users"])


@writes
def prepare_restore(context: MinionContext, task: Task, wanted: WantedServer) -> Address | None:
    """None if it has its data already."""
    with instance.changing(task):
        server = instance.prepare(task, wanted)
        if server.kept["hasData"]:
            return None
        instance.make_empty(closed := instance.as_wanted(server, wanted, is_open=False))
        instance.apply_settings(server, closed, may_restart=True)
        return _address(server)


@writes
def load_dump(context: MinionContext, task: Task, instance_id: str, token: str, version: str) -> None:
    with instance.changing(task):
        server = instance.find(task, instance_id)
        if server is None or server.kept["hasData"]:
            raise HostError(Code.REFUSED, "a backup is loaded only into an instance that has no data")
        # gzip fails on a stream that was cut short or changed.
        with (
            streams.BACKUPS.accepted(task, token, CERTIFICATE, KEY) as stream,
            gzip.GzipFile(fileobj=stream, mode="rb") as dump,
        ):
            server.load(pieces(task, dump.readline, "loading the backup"), version)
        instance.dismiss_replicas(server)
        # The engine writes everything out before the note says that it is there.
        server.stop()
        server.kept["hasData"] = True
        instance.keep(server)


@writes
def prepare_dump(context: MinionContext, task: Task, instance_id: str, is_last: bool) -> Address:
    """Before its last backup it stops taking clients, so that no later write is lost."""
    if not is_last:
        return _address(instance.running(task, instance_id))
    with instance.changing(task):
        if (before := instance.find(task, instance_id)) is None or not before.kept["hasData"]:
            raise HostError(Code.ABSENT, "the instance's guest has no data to back up")
        if not before.catalog.answers():
            before.start(before.kept["applied"])
        instance.apply_settings(before, type(before)({**before.kept, "isOpen": False}, task), may_restart=True)
        return _address(before)


@writes
def send_dump(context: MinionContext, task: Task, instance_id: str, token: str) -> int:
    """Returns how many bytes it has sent."""
    with instance.changing(task):
        server = instance.running(task, instance_id)
        with streams.BACKUPS.accepted(task, token, CERTIFICATE, KEY) as stream, server.dumping() as dump:
            dumped = pieces(task, dump.read, "sending the backup")
            return sum(map(stream.write, streams.packed(dumped)))


def _replica_user(replica: str) -> str:
    return instance.REPLICA + replica.replace("-", "")[:16]


@writes
def admit_replica(context: MinionContext, task: Task, instance_id: str, replica: str) -> Source:
    from pulumi_salt_host.databases import certificates

    with instance.changing(task):
        server, user = instance.running(task, instance_id), _replica_user(replica)
        if server.kept["source"]:
            raise HostError(Code.INVALID, "replicaOf: that instance is a replica itself; give its source instead")
        server.admit(user, password := certificates.password_for(user))
        allowed, users = instance.allowed_of(server), server.kept["users"]
        return Source(at=_address(server), user=user, password=password, allowedAddresses=allowed, users=users)


@writes
def dismiss_replica(context: MinionContext, task: Task, instance_id: str, replica: str) -> None:
    with instance.changing(task):
        instance.running(task, instance_id).dismiss(_replica_user(replica))
