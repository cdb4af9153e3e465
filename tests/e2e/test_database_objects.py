"""`Database` and `DatabaseUser`, on a minion that the provider has not made a database server of."""

import pytest

from support.databases import AWKWARD, ENGINES, PASSWORD, as_administrator, lxc1, stock_server
from support.engine import Failed, Managed
from support.master import api_settings

__all__ = ["lxc1"]


def as_user(container, engine, name, password, database, sql):
    """Over the container's loopback, where alone the packages listen. Empty if it is refused."""
    variables = {"PGUSER": name, "PGPASSWORD": password, "PGDATABASE": database, "MYSQL_PWD": password, "SQL": sql}
    for variable, value in variables.items():
        (container.folder / "rootfs/root" / variable).write_text(value)
    client = 'psql -h 127.0.0.1 -qAt -c "$SQL"'
    if engine == "MARIADB":
        client = 'mariadb -N --default-character-set=utf8mb4 -h 127.0.0.1 -u "$PGUSER" -e "$SQL" "$PGDATABASE"'
    return container.run(f'for name in {" ".join(variables)}; do export $name="$(cat /root/$name)"; done; {client}')


@pytest.mark.full
def test_databases_and_users_on_a_stock_server(lab, lxc1):
    server = stock_server(lab, lxc1)
    with pytest.raises(Failed, match="engine: the minion runs both PostgreSQL and MariaDB"):
        Managed("Database", {"minion": "stock"}, api_settings()).preview()
    for engine in ENGINES:
        there = {"minion": "stock", "engine": engine.lower()}
        database = Managed("Database", there | {"name": AWKWARD, "characterSet": "utf8"}, api_settings())
        given = there | {"name": AWKWARD, "password": PASSWORD, "databases": [AWKWARD]}
        user = Managed("DatabaseUser", given | ({"host": "localhost"} if engine == "MARIADB" else {}), api_settings())
        with pytest.raises(Failed, match="databases: there is no"):
            user.preview()
        database.up()
        user.up()
        make = "CREATE TABLE own AS SELECT 7 AS number; SELECT number FROM own"
        assert as_user(server, engine, AWKWARD, PASSWORD, AWKWARD, make) == "7"
        assert (database.settled(), user.settled()) == (True, True)

        with pytest.raises(Failed, match=r"already has.*pulumi import"):
            Managed("Database", there | {"name": AWKWARD}, api_settings()).up()
        with pytest.raises(Failed, match="declare another database"):
            database.preview(characterSet="latin1")
        with pytest.raises(Failed, match=r"REPLACE: name.*set maxImpact to REPLACE"):
            database.preview(name="other")

        assert user.up(name="heir").replaces
        assert as_user(server, engine, "heir", PASSWORD, AWKWARD, "SELECT number FROM own") == "7"
        assert as_user(server, engine, AWKWARD, PASSWORD, AWKWARD, "SELECT 1") == ""
        by_hand = (
            "ALTER ROLE heir PASSWORD 'x'" if engine == "POSTGRESQL" else "ALTER USER heir@localhost IDENTIFIED BY 'x'"
        )
        as_administrator(server, engine, by_hand)
        assert (user.refresh(), user.drift, user.up().properties) == (True, "DRIFT: password changed", ["password"])
        assert as_user(server, engine, "heir", PASSWORD, AWKWARD, "SELECT 1") == "1"
        user.up(databases=None)
        assert as_user(server, engine, "heir", PASSWORD, AWKWARD, "SELECT 1") == ""

        user.destroy()
        with pytest.raises(Failed, match="WIPE: the database has tables"):
            database.destroy()
        database.up(maxImpact="WIPE")
        gone = database.fork()
        database.destroy()
        assert (gone.refresh(), gone.id) == (True, None)
