"""PostgreSQL from Debian's packages, on an instance's volume."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO

from pulumi_salt_host.core import programs
from pulumi_salt_host.databases.postgresql_catalog import (
    PSQL_OPTIONS,
    SESSION,
    SUPERUSER,
    PostgresqlCatalog,
    identifier,
    literal,
)
from pulumi_salt_host.databases.server import CERTIFICATE, CONFIG, DATA, FOLDER, KEY, SOURCE_CA, Server
from pulumi_salt_host.plan.databases import networks_of, within
from pulumi_salt_host.protocol.databases import ANY_HOST, PORTS, KeptServer, Source

_VERSIONS = Path("/usr/lib/postgresql")
_ACCESS, _PASSWORDS = FOLDER / "pg_hba.conf", FOLDER / "source.pgpass"
_PORT = PORTS["POSTGRESQL"]
_METHOD = "scram-sha-256"


def access_rules(kept: KeptServer) -> Iterator[str]:
    """A declared user has its own lines, since anyone may enter a database that was made by hand."""
    source = kept["source"]
    own = within(networks_of(ANY_HOST), kept["allowedAddresses"])
    allowed = [str(network) for network in within(own, source["allowedAddresses"] if source else None)]
    yield "local all all peer"
    yield f"hostssl replication all all {_METHOD}"
    for user in source["users"] if source else kept["users"]:
        databases, name = ",".join(map(identifier, user.get("databases", []))), identifier(user["name"])
        for network in within(networks_of(user.get("host", ANY_HOST)), allowed) if databases else ():
            yield f"hostssl {databases} {name} {network} {_METHOD}"
        yield f"host all {name} all reject"
    yield from (f"hostssl all all {network} {_METHOD}" for network in allowed)


def _connection(source: Source) -> str:
    place = f"host={source['at']['addresses'][0]} port={_PORT} user={source['user']}"
    return f"{place} passfile={_PASSWORDS} sslmode=verify-ca sslrootcert={SOURCE_CA} connect_timeout=30"


class PostgresqlServer(Server):
    account = SUPERUSER
    stock_units = ("postgresql.service", "postgresql@.service")

    @staticmethod
    def installed() -> list[str]:
        return sorted((program.parents[1].name for program in _VERSIONS.glob("*/bin/postgres")), key=float)

    @staticmethod
    def package(version: str | None) -> str:
        return f"postgresql-{version}" if version else "postgresql"

    @property
    def _programs(self) -> Path:
        return _VERSIONS / self.kept["version"] / "bin"

    @property
    def catalog(self) -> PostgresqlCatalog:
        return PostgresqlCatalog(self.kept["allowedAddresses"], self._programs)

    def service_lines(self) -> list[str]:
        return [
            f"ExecStart={self._programs}/postgres -D {DATA} --config-file={CONFIG}",
            "RuntimeDirectory=postgresql",
            "RuntimeDirectoryPreserve=yes",
            "KillMode=mixed",
            "KillSignal=SIGINT",
        ]

    def own_settings(self) -> dict[str, str]:
        size, source = self.kept["size"], self.kept["source"]
        return {
            "listen_addresses": "*" if self.kept["isOpen"] else "",
            "port": str(_PORT),
            "hba_file": str(_ACCESS),
            "ssl": "on",
            "ssl_cert_file": str(CERTIFICATE),
            "ssl_key_file": str(KEY),
            # Neither a busy hour nor a replica that is gone may fill the volume.
            "max_wal_size": f"{min(max(size // 8, 32), 8192)}MB",
            "min_wal_size": "32MB",
            "max_slot_wal_keep_size": f"{size // 4}MB",
        } | ({"primary_conninfo": _connection(source), "primary_slot_name": source["user"]} if source else {})

    def config_text(self, settings: Mapping[str, str]) -> str:
        return "".join(f"{name} = {literal(value).removeprefix('E')}\n" for name, value in sorted(settings.items()))

    def other_files(self) -> dict[Path, str]:
        files = super().other_files() | {_ACCESS: "".join(f"{line}\n" for line in access_rules(self.kept))}
        return files | ({_PASSWORDS: f"*:*:*:*:{source['password']}\n"} if (source := self.kept["source"]) else {})

    def check_config(self, path: Path) -> None:
        programs.run(
            self._programs / "postgres", "-C", "port", "-D", path.parent, f"--config-file={path}", user=SUPERUSER
        )

    def initialize(self) -> None:
        options = ("--encoding=UTF8", "--locale=C.UTF-8", "--data-checksums", "--auth=peer")
        programs.run(self._programs / "initdb", *options, DATA, user=SUPERUSER)

    def live_settings(self) -> dict[str, str]:
        return dict(self.catalog.rows("lower(name), current_setting(name)", "FROM pg_settings", session={}))

    def needing_restart(self, names: Collection[str]) -> list[str]:
        fixed = self.catalog.rows("lower(name)", "FROM pg_settings WHERE context = 'postmaster'")
        return sorted({name for (name,) in fixed} & {*names})

    def forget_overrides(self, names: Collection[str]) -> None:
        rest = "FROM pg_file_settings WHERE sourcefile LIKE '%/postgresql.auto.conf'"
        overridden = {name for (name,) in self.catalog.rows("lower(name)", rest)} & {*names}
        self.catalog.run("".join(f"ALTER SYSTEM RESET {name};" for name in sorted(overridden)))

    def reload(self, changed: Mapping[str, str | None]) -> None:
        asked = "SELECT pg_conf_load_time();"
        before = self.catalog.run(asked)
        self.catalog.run("SELECT pg_reload_conf();")
        self.task.wait("reloading its settings", lambda: self.catalog.run(asked) != before, 60, harmless=False)

    def dumping(self) -> AbstractContextManager[IO[bytes]]:
        variables = self.catalog.variables | SESSION
        return programs.piped(self._programs / "pg_dumpall", writing=False, user=SUPERUSER, variables=variables)

    def load(self, dump: Iterable[bytes], version: str) -> None:
        command, variables = (self._programs / "psql", *PSQL_OPTIONS), self.catalog.variables | SESSION
        # The one statement of a dump that must fail.
        needless: bytes | None = f"CREATE ROLE {SUPERUSER};\n".encode()
        with programs.piped(*command, writing=True, user=SUPERUSER, variables=variables) as psql:
            for line in dump:
                if line == needless:
                    needless = None
                else:
                    psql.write(line)
        programs.run(self._programs / "vacuumdb", "--all", "--analyze-only", user=SUPERUSER, variables=variables)

    def admit(self, user: str, password: str) -> None:
        catalog = self.catalog
        catalog.put_account(user, ANY_HOST, catalog.verifier_of(password))
        has_slot = f"EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = {literal(user)})"
        catalog.run(
            f"ALTER ROLE {identifier(user)} REPLICATION;"
            f"SELECT pg_create_physical_replication_slot({literal(user)}, true) WHERE NOT {has_slot};"
        )

    def dismiss(self, user: str) -> None:
        catalog, slot = self.catalog, f"FROM pg_replication_slots WHERE slot_name = {literal(user)}"
        catalog.run(f"DROP ROLE IF EXISTS {identifier(user)}; SELECT pg_terminate_backend(active_pid) {slot};")
        self.task.wait(
            "waiting for its replica to leave", lambda: not catalog.rows("1", f"{slot} AND active"), 60, harmless=True
        )
        catalog.run(f"SELECT pg_drop_replication_slot(slot_name) {slot};")

    def copy_source(self, source: Source) -> None:
        for path, text in self.other_files().items():
            self.put(path, text)
        programs.run(
            *(self._programs / "pg_basebackup", "--no-password", "--checkpoint=fast", f"--pgdata={DATA}"),
            *(f"--slot={source['user']}", f"--dbname={_connection(source)}"),
            task=self.task,
            status="copying the source instance",
            user=SUPERUSER,
        )
        self.put(DATA / "standby.signal", "")

    def is_following(self) -> bool:
        return bool(
            self.catalog.rows(
                "1", "FROM pg_stat_wal_receiver WHERE status = 'streaming' AND NOT pg_is_wal_replay_paused()"
            )
        )

    def promote(self) -> None:
        self.catalog.run("SELECT pg_promote(true, 86400) WHERE pg_is_in_recovery();")
