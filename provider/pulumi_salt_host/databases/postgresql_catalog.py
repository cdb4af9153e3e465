"""PostgreSQL's databases and roles.

Each database has a role that cannot log in, and its users are members. All that one of them makes is granted to that
role, so the others can use it, and passes to that role when its maker is dropped.
"""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pulumi_salt_host.core import programs
from pulumi_salt_host.core.files import file_name
from pulumi_salt_host.databases import verifiers
from pulumi_salt_host.databases.catalog import Account, Accounts, Catalog
from pulumi_salt_host.plan.databases import is_same_spelling
from pulumi_salt_host.protocol.databases import ANY_HOST, BEYOND_DATABASES, OWN_PREFIX, PORTS, LiveDatabase
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import DatabaseInstanceDatabase, DatabaseInstanceUser
from pulumi_salt_host.protocol.words import nearest

SUPERUSER = "postgres"
PSQL_OPTIONS = ("--no-psqlrc", "--no-password", "-qAt", "-v", "ON_ERROR_STOP=1", "-v", "VERBOSITY=terse")
# Whatever the server's settings are, verifiers stay out of its log, and no user's function runs as the superuser.
_SESSION = (
    "log_statement=none log_min_error_statement=panic log_min_duration_statement=-1 statement_timeout=0 "
    "default_transaction_read_only=off search_path=pg_catalog"
)
SESSION = {"PGOPTIONS": " ".join(f"-c {setting}" for setting in _SESSION.split())}
_SERVER_PRIVILEGES = ("SUPER", "CREATEROLE", "CREATEDB", "REPLICATION", "BYPASSRLS")
_USERS_SCHEMA = "nspname !~ '^pg_' AND nspname <> 'information_schema'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def _group(database: str) -> str:
    return f"{OWN_PREFIX}users_{file_name(database)[:16]}"


def ensure_role(name: str) -> str:
    missing = f"NOT EXISTS (SELECT FROM pg_roles WHERE rolname = {literal(name)})"
    return f"SELECT format('CREATE ROLE %I', {literal(name)}) WHERE {missing} \\gexec\n"


class PostgresqlCatalog(Catalog):
    engine = "POSTGRESQL"

    def __init__(self, allowed: list[str] | None = None, programs_folder: Path | None = None) -> None:
        """An instance names its programs, since Debian's `psql` would look for the package's own cluster."""
        super().__init__(allowed, is_instance=programs_folder is not None)
        self._psql = programs_folder / "psql" if programs_folder else "psql"
        self.variables = {"PGPORT": str(PORTS[self.engine])} if programs_folder else {}

    def run(self, sql: str, database: str = SUPERUSER, session: Mapping[str, str] = SESSION) -> str:
        # A role's name is the same bytes in every database, so it must not be converted.
        variables = {**self.variables, **session, "PGDATABASE": database, "PGCLIENTENCODING": "SQL_ASCII"}
        return programs.run(self._psql, *PSQL_OPTIONS, user=SUPERUSER, variables=variables, stdin=sql)

    def rows(self, columns: str, rest: str, session: Mapping[str, str] = SESSION) -> list[list[Any]]:
        lines = self.run(f"SELECT json_build_array({columns}) {rest};", session=session).split("\n")
        return [json.loads(line) for line in lines if line]

    def databases(self) -> dict[str, LiveDatabase]:
        columns = "datname, pg_encoding_to_char(encoding), datcollate, shobj_description(oid, 'pg_database')"
        return {
            name: LiveDatabase(name=name, characterSet=encoding, collation=collation, description=description or "")
            for name, encoding, collation, description in self.rows(columns, "FROM pg_database")
        }

    def check_new_database(self, wanted: DatabaseInstanceDatabase) -> None:
        if given := wanted.get("characterSet"):
            # The later ones are for clients only.
            rest = "FROM generate_series(0, pg_char_to_encoding('SJIS') - 1) number"
            known = [name for (name,) in self.rows("pg_encoding_to_char(number)", rest)]
            if not any(is_same_spelling(given, name) for name in known):
                raise HostError(Code.INVALID, f'characterSet: PostgreSQL has no "{given}". {nearest(given, known)}')
        if given := wanted.get("collation"):
            known = programs.run("locale", "--all-locales").split()
            if not any(is_same_spelling(given, name) for name in known):
                raise HostError(
                    Code.INVALID,
                    f'collation: the database server\'s system has no locale "{given}". {nearest(given, known)}',
                )

    def create_database(self, wanted: DatabaseInstanceDatabase) -> None:
        usual, options = self.databases()["template0"], ""
        encoding, collation = wanted.get("characterSet"), wanted.get("collation")
        if encoding and not is_same_spelling(encoding, usual["characterSet"]):
            # The only locale that goes with every encoding.
            options, collation = f" ENCODING {literal(encoding)}", collation or "C"
        if collation:
            options += f" LC_COLLATE {literal(collation)} LC_CTYPE {literal(collation)}"
        self.run(f"CREATE DATABASE {identifier(wanted['name'])}{options and ' TEMPLATE template0'}{options};")

    def make_private(self, names: Iterable[str]) -> None:
        self.run("".join(f"REVOKE ALL ON DATABASE {identifier(name)} FROM PUBLIC;\n" for name in names))

    def describe_database(self, name: str, description: str) -> None:
        self.run(f"COMMENT ON DATABASE {identifier(name)} IS {literal(description)};")

    def has_tables(self, name: str) -> bool:
        tables = f"SELECT FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE {_USERS_SCHEMA}"
        return self.run(f"SELECT EXISTS ({tables}) OR EXISTS (SELECT FROM pg_largeobject_metadata);", name) == "t"

    def drop_database(self, name: str) -> None:
        self.run(f"DROP DATABASE IF EXISTS {identifier(name)} WITH (FORCE); DROP ROLE IF EXISTS {_group(name)};")

    def users(self) -> dict[str, Accounts]:
        may_log_in = "rolcanlogin AND coalesce(rolvaliduntil > now(), true)"
        is_mighty = " OR ".join(f"rol{privilege}" for privilege in _SERVER_PRIVILEGES)
        groups = "array(SELECT pg_get_userbyid(roleid) FROM pg_auth_members WHERE member = pg_authid.oid)"
        roles = self.rows(
            f"rolname, CASE WHEN {may_log_in} THEN rolpassword END, {is_mighty}, {groups}", "FROM pg_authid"
        )
        found = {
            name: Account(verifier, any={BEYOND_DATABASES} if mighty else set()) for name, verifier, mighty, _ in roles
        }
        memberships = {(name, group) for name, _, _, its_groups in roles for group in its_groups}
        grants = "FROM pg_database, aclexplode(coalesce(datacl, acldefault('d', datdba))) WHERE grantee <> 0"
        columns = "pg_get_userbyid(grantee), datname, count(DISTINCT privilege_type)"
        for name, database, count in self.rows(columns, f"{grants} GROUP BY grantee, datname"):
            account = found.setdefault(name, Account(None))
            account.any.add(database)
            # Those are CONNECT, CREATE and TEMPORARY.
            if count == 3 and (_group(database) not in found or (name, _group(database)) in memberships):
                account.whole.add(database)
        return {name: {ANY_HOST: account} for name, account in found.items()}

    def hosts_of(self, user: DatabaseInstanceUser) -> list[str]:
        return [ANY_HOST]

    def verifier_of(self, password: str, like: str | None = None) -> str:
        return verifiers.scram(password, like)

    def put_account(self, name: str, host: str, verifier: str | None) -> None:
        password = literal(verifier) if verifier else "NULL"
        self.run(f"{ensure_role(name)}ALTER ROLE {identifier(name)} LOGIN PASSWORD {password} VALID UNTIL 'infinity';")

    def grant(self, name: str, host: str, database: str) -> None:
        user, group = identifier(name), _group(database)
        # Not routines: anyone may run those, but for the ones that an extension keeps from them.
        kinds = ("SCHEMA", "ALL TABLES IN SCHEMA", "ALL SEQUENCES IN SCHEMA")
        each_kind = f"unnest(ARRAY[{', '.join(map(literal, kinds))}]) kind"
        self.run(
            f"BEGIN; {ensure_role(group)}"
            f"SELECT format('GRANT ALL ON %s %I TO {group}', kind, nspname) FROM pg_namespace, {each_kind} "
            f"WHERE {_USERS_SCHEMA} \\gexec\n"
            + "".join(
                f"ALTER DEFAULT PRIVILEGES FOR ROLE {user} GRANT ALL ON {kind} TO {group};"
                for kind in ("SCHEMAS", "TABLES", "SEQUENCES")
            )
            + f"GRANT {group} TO {user}; GRANT ALL ON DATABASE {identifier(database)} TO {user}; COMMIT;",
            database,
        )

    def revoke(self, name: str, host: str, database: str) -> None:
        user = identifier(name)
        if database == BEYOND_DATABASES:
            self.run(f"ALTER ROLE {user} NOSUPERUSER {' '.join(f'NO{each}' for each in _SERVER_PRIVILEGES[1:])};")
            return
        self.run(
            f"REVOKE ALL ON DATABASE {identifier(database)} FROM {user};"
            f"SELECT format('REVOKE %I FROM %I', rolname, {literal(name)}) FROM pg_roles "
            f"WHERE rolname = '{_group(database)}' \\gexec\n"
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            f"WHERE usename = {literal(name)} AND datname = {literal(database)};"
        )

    def drop_account(self, name: str, host: str) -> None:
        user, its_id = identifier(name), f"(SELECT oid FROM pg_roles WHERE rolname = {literal(name)})"
        self.run(
            f"ALTER ROLE {user} NOLOGIN;"
            f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = {literal(name)};"
            f"REASSIGN OWNED BY {user} TO CURRENT_USER; DROP OWNED BY {user};"
        )
        rest = f"FROM pg_database WHERE oid IN (SELECT dbid FROM pg_shdepend WHERE refobjid = {its_id})"
        for (database,) in self.rows("datname", rest):
            group = _group(database)
            # Once it owns nothing, DROP OWNED takes only its privileges.
            self.run(f"{ensure_role(group)}REASSIGN OWNED BY {user} TO {group}; DROP OWNED BY {user};", database)
        self.run(f"DROP ROLE {user};")
