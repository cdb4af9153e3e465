"""MariaDB from Debian's packages, on an instance's volume."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO

from pulumi_salt_host.core import programs
from pulumi_salt_host.databases.mariadb_catalog import CLIENT, MariadbCatalog, identifier, literal
from pulumi_salt_host.databases.server import CERTIFICATE, CONFIG, DATA, FOLDER, KEY, SOURCE_CA, Server
from pulumi_salt_host.protocol.databases import ANY_HOST, PORTS, Source
from pulumi_salt_host.protocol.errors import Code, HostError

_DAEMON = Path("/usr/sbin/mariadbd")
_SOURCE_LOGIN = FOLDER / "source.cnf"
_PORT = PORTS["MARIADB"]
_PACKET = "--max-allowed-packet=1G"
_DUMP = ("--all-databases", "--routines", "--events", "--hex-blob", "--default-character-set=utf8mb4", _PACKET)
_LOAD = (*CLIENT, _PACKET, "--init-command=SET sql_log_bin = 0, max_statement_time = 0")
_FOR_REPLICAS = "REPLICATION SLAVE, BINLOG MONITOR, RELOAD, SELECT, SHOW VIEW, EVENT, TRIGGER, LOCK TABLES"
_WITHOUT_TRANSACTIONS = (
    "FROM information_schema.TABLES JOIN information_schema.ENGINES USING (ENGINE) WHERE TRANSACTIONS <> 'YES' "
    "AND TABLE_SCHEMA NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema') LIMIT 1"
)


def _in_sql(value: str | None, kind: str) -> str:
    """SET takes no unit, and no number in quotes."""
    if value is None:
        return "DEFAULT"
    if (size := re.fullmatch(r"([0-9]+)([KMGT])", value.upper())) and "INT" in kind:
        return str(int(size[1]) * 1024 ** ("KMGT".index(size[2]) + 1))
    return value if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", value) and kind != "VARCHAR" else literal(value)


class MariadbServer(Server):
    account = "mysql"
    stock_units = ("mariadb.service", "mariadb.socket")

    @staticmethod
    def installed() -> list[str]:
        return re.findall(r"Ver ([0-9]+\.[0-9]+)", programs.run(_DAEMON, "--version")) if _DAEMON.exists() else []

    @staticmethod
    def package(version: str | None) -> str:
        return "mariadb-server"

    @property
    def catalog(self) -> MariadbCatalog:
        source = self.kept["source"]
        return MariadbCatalog((source or self.kept)["allowedAddresses"], is_instance=True)

    def service_lines(self) -> list[str]:
        return [f"ExecStart={_DAEMON} --defaults-file={CONFIG}", "RuntimeDirectory=mysqld"]

    def own_settings(self) -> dict[str, str]:
        return {
            "datadir": str(DATA),
            "socket": "/run/mysqld/mysqld.sock",
            "pid_file": "/run/mysqld/mysqld.pid",
            "port": str(_PORT),
            "skip_networking": "OFF" if self.kept["isOpen"] else "ON",
            "skip_name_resolve": "ON",
            "require_secure_transport": "ON",
            "ssl_cert": str(CERTIFICATE),
            "ssl_key": str(KEY),
            "character_set_server": "utf8mb4",
            # A binary log from the start, or its first replica would need a restart. No file goes by the hostname.
            "server_id": str(int(self.kept["id"][:8], 16) or 1),
            "log_bin": "binlog",
            "relay_log": "relay",
            "log_slave_updates": "ON",
            "binlog_format": "ROW",
            "binlog_expire_logs_seconds": str(24 * 3600),
            "max_binlog_size": "32M",
            "sync_binlog": "1",
            "log_bin_trust_function_creators": "ON",
            "read_only": "ON" if self.kept["source"] else "OFF",
        }

    def config_text(self, settings: Mapping[str, str]) -> str:
        escaped = {name: re.sub(r'(["\\])', r"\\\1", value) for name, value in sorted(settings.items())}
        return "[mariadbd]\n" + "".join(f'{name} = "{value}"\n' for name, value in escaped.items())

    def check_config(self, path: Path) -> None:
        command = (
            _DAEMON,
            f"--defaults-file={path}",
            f"--datadir={path.parent}",
            "--log-warnings=0",
            "--help",
            "--verbose",
        )
        programs.run(*command, user=self.account)

    def initialize(self) -> None:
        # Some settings, such as the page size, hold only if they are there from the start.
        self.put(CONFIG, self.config_text(self.all_settings()))
        options = (
            "--skip-test-db",
            "--auth-root-authentication-method=socket",
            "--skip-log-bin",
            "--skip-name-resolve",
        )
        programs.run(
            "mariadb-install-db", f"--defaults-file={CONFIG}", f"--datadir={DATA}", *options, user=self.account
        )

    def live_settings(self) -> dict[str, str]:
        rest = "FROM information_schema.GLOBAL_VARIABLES"
        return dict(self.catalog.rows("LOWER(VARIABLE_NAME), VARIABLE_VALUE", rest))

    def needing_restart(self, names: Collection[str]) -> list[str]:
        return sorted({*names} - self._kinds_of_dynamic().keys())

    def reload(self, changed: Mapping[str, str | None]) -> None:
        kinds = self._kinds_of_dynamic()
        statements = (f"SET GLOBAL {name} = {_in_sql(value, kinds[name])};" for name, value in changed.items())
        self.catalog.run("".join(statements) + "FLUSH LOCAL SSL;")

    def dumping(self) -> AbstractContextManager[IO[bytes]]:
        if is_locking := bool(self.catalog.rows("1", _WITHOUT_TRANSACTIONS)):
            self.task.report("writes wait for the backup, since some tables have no transactions")
        consistency = "--lock-all-tables" if is_locking else "--single-transaction"
        return programs.piped("mariadb-dump", *_DUMP, consistency, writing=False)

    def load(self, dump: Iterable[bytes], version: str) -> None:
        catalog = self.catalog
        # Its longest row may be longer than this one's settings allow.
        ((limit,),) = catalog.rows("@@global.max_allowed_packet", "")
        catalog.run(f"SET GLOBAL max_allowed_packet = {1024**3};")
        with programs.piped(*_LOAD, writing=True) as client:
            client.writelines(dump)
        catalog.run(f"SET GLOBAL max_allowed_packet = {int(limit)}; FLUSH LOCAL PRIVILEGES;")
        if version != self.kept["version"]:
            programs.run("mariadb-upgrade", "--force", "--upgrade-system-tables")

    def admit(self, user: str, password: str) -> None:
        catalog = self.catalog
        catalog.put_account(user, ANY_HOST, catalog.verifier_of(password))
        catalog.run(f"GRANT {_FOR_REPLICAS} ON *.* TO {identifier(user)}@`%`;")

    def dismiss(self, user: str) -> None:
        self.catalog.drop_account(user, ANY_HOST)

    def copy_source(self, source: Source) -> None:
        self.initialize()
        self.start(self.all_settings())
        self.task.report("copying the source instance")
        login = {"host": source["at"]["addresses"][0], "user": source["user"], "password": source["password"]}
        lines = "".join(f"{name} = {value}\n" for name, value in (login | {"ssl_ca": str(SOURCE_CA)}).items())
        self.put(_SOURCE_LOGIN, f"[client]\nprotocol = tcp\nssl_verify_server_cert\n{lines}")
        command = ("mariadb-dump", f"--defaults-file={_SOURCE_LOGIN}", *_DUMP, "--gtid", "--master-data")
        try:
            with programs.piped(*command, "--single-transaction", writing=False) as dump:
                self.load(dump, self.kept["version"])
        finally:
            _SOURCE_LOGIN.unlink()
        self.stop()

    def follow(self, source: Source) -> None:
        host = source["at"]["addresses"][0]
        if self.is_following() and self._replication().get("Master_Host") == host:
            return
        self.catalog.run(
            f"STOP SLAVE; CHANGE MASTER TO MASTER_HOST = {literal(host)}, MASTER_PORT = {_PORT}, "
            f"MASTER_USER = {literal(source['user'])}, MASTER_PASSWORD = {literal(source['password'])}, "
            f"MASTER_SSL = 1, MASTER_SSL_CA = '{SOURCE_CA}', MASTER_SSL_VERIFY_SERVER_CERT = 1, "
            "MASTER_USE_GTID = slave_pos, MASTER_CONNECT_RETRY = 5; START SLAVE;"
        )

    def is_following(self) -> bool:
        told = self._replication()
        return told.get("Slave_IO_Running") == told.get("Slave_SQL_Running") == "Yes"

    def promote(self) -> None:
        """What it has received is applied first."""
        if not self._replication():
            return
        self.catalog.run("STOP SLAVE IO_THREAD;")

        def has_applied_all() -> bool:
            told = self._replication()
            return told["Slave_SQL_Running"] != "Yes" or "has read all relay log" in told["Slave_SQL_Running_State"]

        self.task.wait(
            "applying the changes that the replica has received", has_applied_all, float("inf"), harmless=True
        )
        if (told := self._replication())["Last_SQL_Errno"] != "0":
            reason = (
                f"the replica could not apply all the changes that it has received (error {told['Last_SQL_Errno']})"
            )
            raise HostError(
                Code.FAILED,
                f"replicaOf: {reason}. Fix that error, or run RESET SLAVE ALL on the replica to give those changes up",
            )
        self.catalog.run("STOP SLAVE; RESET SLAVE ALL;")

    def _replication(self) -> dict[str, str]:
        told = programs.run(*CLIENT, "--vertical", stdin="SHOW SLAVE STATUS;")
        return dict(re.findall(r"^ *(\w+): ?(.*)$", told, re.MULTILINE))

    def _kinds_of_dynamic(self) -> dict[str, str]:
        rest = "FROM information_schema.SYSTEM_VARIABLES WHERE READ_ONLY = 'NO' AND VARIABLE_SCOPE <> 'SESSION ONLY'"
        kinds: dict[str, str] = dict(self.catalog.rows("LOWER(VARIABLE_NAME), VARIABLE_TYPE", rest))
        # It is called dynamic, but newer releases cannot grow it past its size at the start.
        return {name: kind for name, kind in kinds.items() if name != "innodb_buffer_pool_size"}
