"""MariaDB's databases and accounts."""

import json
import re
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from pulumi_salt_host.core import programs
from pulumi_salt_host.databases import verifiers
from pulumi_salt_host.databases.catalog import Account, Accounts, Catalog
from pulumi_salt_host.plan.databases import account_hosts, is_same_spelling
from pulumi_salt_host.protocol.databases import ANY_HOST, BEYOND_DATABASES, LiveDatabase
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import DatabaseInstanceDatabase, DatabaseInstanceUser
from pulumi_salt_host.protocol.words import nearest

# `--binary-mode` turns the client's own commands off. A newer client would show the statement that failed.
CLIENT = ("mariadb", "--binary-mode", "--default-character-set=utf8mb4", "--loose-skip-print-query-on-error")
_SESSION = "SET sql_mode = 'NO_BACKSLASH_ESCAPES,NO_AUTO_CREATE_USER', max_statement_time = 0, sql_log_off = 1;\n"
_PLUGIN = "mysql_native_password"
_PRIVILEGES = (
    "Select Insert Update Delete Create Drop References Index Alter Create_tmp_table Lock_tables Create_view "
    "Show_view Create_routine Alter_routine Execute Event Trigger"
)
_WITH_DEFINERS = ("VIEWS", "TRIGGERS", "ROUTINES", "EVENTS")
_DEFAULT_CHARACTER_SET = "utf8mb4"


def identifier(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def pattern_of(database: str) -> str:
    """A grant on `my_app` would hold for `my-app` too."""
    return re.sub(r"([\\%_])", r"\\\1", database)


def _name_of(pattern: str) -> str:
    return re.sub(r"\\(.)", r"\1", pattern)


def _account(name: str, host: str) -> str:
    return f"{identifier(name)}@{identifier(host)}"


class MariadbCatalog(Catalog):
    engine = "MARIADB"

    def run(self, sql: str) -> str:
        return programs.run(*CLIENT, "--batch", "--raw", "--skip-column-names", stdin=_SESSION + sql)

    def rows(self, columns: str, rest: str) -> list[list[Any]]:
        return [json.loads(line) for line in self.run(f"SELECT JSON_ARRAY({columns}) {rest};").split("\n") if line]

    def databases(self) -> dict[str, LiveDatabase]:
        columns = "SCHEMA_NAME, DEFAULT_CHARACTER_SET_NAME, DEFAULT_COLLATION_NAME, SCHEMA_COMMENT"
        return {
            name: LiveDatabase(name=name, characterSet=character_set, collation=collation, description=description)
            for name, character_set, collation, description in self.rows(columns, "FROM information_schema.SCHEMATA")
        }

    def check_new_database(self, wanted: DatabaseInstanceDatabase) -> None:
        self._options(wanted)

    def create_database(self, wanted: DatabaseInstanceDatabase) -> None:
        self.run(f"CREATE DATABASE {identifier(wanted['name'])} {self._options(wanted)};")

    def describe_database(self, name: str, description: str) -> None:
        self.run(f"ALTER DATABASE {identifier(name)} COMMENT {literal(description)};")

    def has_tables(self, name: str) -> bool:
        return bool(self.run(f"SHOW TABLES FROM {identifier(name)};"))

    def drop_database(self, name: str) -> None:
        self.run(f"DROP DATABASE IF EXISTS {identifier(name)};")

    def users(self) -> dict[str, Accounts]:
        found: dict[str, Accounts] = defaultdict(dict)
        for name, host, details in self.rows("User, Host, HEX(Priv)", "FROM mysql.global_priv"):
            details = json.loads(bytes.fromhex(details))
            may_log_in = details.get("plugin", _PLUGIN) == _PLUGIN and not details.get("account_locked")
            verifier = details.get("authentication_string") if may_log_in else None
            found[name][host] = Account(verifier or None, any={BEYOND_DATABASES} if details.get("access") else set())
        has_all = " AND ".join(f"{privilege}_priv = 'Y'" for privilege in _PRIVILEGES.split())
        grants = self.rows(f"User, Host, Db, {has_all}", "FROM mysql.db")
        of_tables = self.rows("User, Host, Db", "FROM mysql.tables_priv")
        for name, host, pattern, is_whole in grants + [[n, h, pattern_of(db), False] for n, h, db in of_tables]:
            if account := found.get(name, {}).get(host):
                account.any.add(_name_of(pattern))
                account.whole.update([_name_of(pattern)] if is_whole else [])
        return dict(found)

    def hosts_of(self, user: DatabaseInstanceUser) -> list[str]:
        try:
            return account_hosts(user.get("host", ANY_HOST), self.allowed)
        except ValueError as error:
            raise HostError(Code.INVALID, f"host: {error}") from None

    def verifier_of(self, password: str, like: str | None = None) -> str:
        return verifiers.native(password)

    def put_account(self, name: str, host: str, verifier: str | None) -> None:
        # No password has the second as its verifier.
        login = f"{_account(name, host)} IDENTIFIED VIA {_PLUGIN} USING {literal(verifier or 'invalid')}"
        self.run(f"CREATE USER IF NOT EXISTS {login}; ALTER USER {login} ACCOUNT UNLOCK;")

    def grant(self, name: str, host: str, database: str) -> None:
        self.run(f"GRANT ALL ON {identifier(pattern_of(database))}.* TO {_account(name, host)};")

    def revoke(self, name: str, host: str, database: str) -> None:
        account, its = _account(name, host), f"WHERE User = {literal(name)} AND Host = {literal(host)}"
        patterns = [each for (each,) in self.rows("Db", f"FROM mysql.db {its}") if _name_of(each) == database]
        tables = self.rows("Table_name", f"FROM mysql.tables_priv {its} AND Db = {literal(database)}")
        places = ["*.*"] if database == BEYOND_DATABASES else [f"{identifier(each)}.*" for each in patterns]
        places += [f"{identifier(database)}.{identifier(table)}" for (table,) in tables]
        # ALL leaves the grant option, and revoking that fails once nothing is left.
        self.run(
            "".join(f"REVOKE GRANT OPTION ON {p} FROM {account}; REVOKE ALL ON {p} FROM {account};" for p in places)
        )
        # A session keeps the privileges on its current database.
        self._end_sessions(f"USER = {literal(name)} AND BINARY DB = {literal(database)}")

    def check_leaving(self, name: str, hosts: Collection[str]) -> None:
        for host, table in ((host, table) for host in sorted(hosts) for table in _WITH_DEFINERS):
            if self.rows("1", f"FROM information_schema.{table} WHERE DEFINER = {literal(f'{name}@{host}')} LIMIT 1"):
                raise HostError(
                    Code.REFUSED,
                    f"the account {name}@{host} would be dropped, and {table.lower()} that have it as their DEFINER "
                    "would fail. Add the new addresses first and recreate those objects from one of them, or keep the "
                    "old address",
                )

    def drop_account(self, name: str, host: str) -> None:
        self.run(f"DROP USER IF EXISTS {_account(name, host)};")
        if not self.rows("1", f"FROM mysql.global_priv WHERE User = {literal(name)}"):
            self._end_sessions(f"USER = {literal(name)}")

    def _end_sessions(self, condition: str) -> None:
        for (session,) in self.rows("ID", f"FROM information_schema.PROCESSLIST WHERE BINARY {condition}"):
            try:
                self.run(f"KILL {int(session)};")
            except HostError as error:
                if "Unknown thread id" not in error.message:
                    raise

    def _options(self, wanted: DatabaseInstanceDatabase) -> str:
        """In the engine's own spelling."""
        pairs = self.rows("CHARACTER_SET_NAME, COLLATION_NAME", "FROM information_schema.COLLATIONS")
        chosen: dict[str, str] = {}
        for place, key in enumerate(("characterSet", "collation")):
            if given := dict(wanted).get(key):
                known = sorted({pair[place] for pair in pairs if pair[0]})
                pairs = [pair for pair in pairs if pair[0] and is_same_spelling(pair[place], str(given))]
                if not pairs:
                    for_it = " for that characterSet" if chosen else ""
                    raise HostError(
                        Code.INVALID, f'{key}: MariaDB has no "{given}"{for_it}. {nearest(str(given), known)}'
                    )
                chosen[("CHARACTER SET", "COLLATE")[place]] = pairs[0][place]
        return " ".join(
            f"{key} {value}" for key, value in (chosen or {"CHARACTER SET": _DEFAULT_CHARACTER_SET}).items()
        )
