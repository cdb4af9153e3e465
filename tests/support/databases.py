"""Real clients of both engines, and an administrator inside the guest."""

import json
import shlex
import ssl
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import unquote, urlsplit

import psycopg
import pymysql
import pytest

from support.engine import SIGNATURE, Managed
from support.guest_minion import CONFIG
from support.master import api_settings

ENGINES = ("POSTGRESQL", "MARIADB")
REFUSED = (psycopg.OperationalError, pymysql.OperationalError)
DENIED = (psycopg.Error, pymysql.Error)
NOTES = Path("/etc/salt/pki/master/pulumi-salt/databases.json")
# Each would end a quotation, start a command or match other names somewhere.
AWKWARD = "a'b\"c`d\\ %_;:é $(x)"
PASSWORD = "p'w\"`\\ @:/?#%\u00a0\u2168 --$x"


def plain(value):
    return json.loads(json.dumps(value), object_hook=lambda each: each["value"] if SIGNATURE in each else each)


def query(uri, sql, ca=None, **changes):
    """The rows. With `ca`, the server's certificate and its address are verified."""
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(ca or "")
        file.flush()
        if uri.startswith("postgresql:"):
            options = {"sslmode": "verify-full", "sslrootcert": file.name} if ca else {}
            options |= {"dbname": changes.pop("database")} if "database" in changes else {}
            options |= {"sslmode": "disable"} if changes.pop("in_clear", False) else {}
            with psycopg.connect(uri, autocommit=True, connect_timeout=20, **options | changes) as connection:
                cursor = connection.execute(sql)
                return [*map(tuple, cursor)] if cursor.description else []
        url, context = urlsplit(uri), ssl.create_default_context(cadata=ca)
        if not ca:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        login = {"user": unquote(url.username), "password": unquote(url.password).encode(), "host": url.hostname}
        login |= {"database": unquote(url.path[1:]) or None, "port": url.port}
        login |= {"ssl_disabled": True} if changes.pop("in_clear", False) else {"ssl": context}
        with pymysql.connect(**login | changes, autocommit=True) as connection, connection.cursor() as cursor:
            cursor.execute(sql)
            return list(cursor)


def as_administrator(container, engine, sql, database="postgres"):
    client = f"runuser -u postgres -- psql -qAt -v ON_ERROR_STOP=1 {shlex.quote(database)}"
    script = f"cd /; PATH=$PATH:/usr/sbin; {client if engine == 'POSTGRESQL' else 'mariadb -N'}"
    command = ["nsenter", "--all", "--root", "--wd", "--target", container.pid(), "/bin/sh", "-c", script]
    done = subprocess.run(command, input=sql, capture_output=True, text=True, env={"PATH": "/bin:/usr/bin"})
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def program(lab, engine, name="db", **more):
    return {
        "name": name,
        "engine": engine,
        "kind": "CONTAINER",
        "host": "lxc1",
        "image": lab.database_image,
        "memory": "1GiB",
        "size": "768MiB",
        "minion": {"config": CONFIG},
        "databases": [{"name": "shop"}],
        "users": [{"name": "ann", "password": "first-password", "databases": ["shop"]}],
    } | more


class Instance(Managed):
    def __init__(self, lab, engine, name="db", **more):
        given = {key: value for key, value in program(lab, engine, name, **more).items() if value is not None}
        super().__init__("DatabaseInstance", given, api_settings(), name)

    def uri(self, user="ann"):
        return plain(self.outputs)["connectionUris"][user]

    def query(self, sql, user="ann", **changes):
        return query(self.uri(user), sql, self.outputs["caCertificate"], **changes)

    def write(self, *numbers):
        self.query("CREATE TABLE IF NOT EXISTS orders (number INT PRIMARY KEY)")
        for number in numbers:
            self.query(f"INSERT INTO orders VALUES ({number})")

    def rows(self, user="ann"):
        return [number for (number,) in self.query("SELECT number FROM orders ORDER BY 1", user)]


def backup_files(lab, host="lxc1"):
    return sorted((lab.folder / "hosts" / host / "var/lib/pulumi-salt/database-backups").glob("*.gz"))


@pytest.fixture
def lxc1(lxcs):
    """Each test leaves no note on the master, whatever became of it."""
    yield lxcs["lxc1"]
    NOTES.unlink(missing_ok=True)


def stock_server(lab, lxc):
    """A minion that runs both engines as their packages leave them."""
    given = {"host": "lxc1", "name": "stock", "image": lab.database_image, "minion": {"config": CONFIG}}
    Managed("Container", given, api_settings()).up()
    container = lxc.container("stock")
    container.run("systemctl is-system-running --wait")
    return container
