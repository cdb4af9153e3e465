"""PostgreSQL and MariaDB from Debian's packages, in containers. Real clients say whether it worked."""

import pytest

from support.databases import (
    AWKWARD,
    DENIED,
    ENGINES,
    PASSWORD,
    REFUSED,
    Instance,
    as_administrator,
    backup_files,
    lxc1,
    plain,
    query,
)
from support.engine import UNKNOWN, Failed, Managed
from support.hypervisor import wait_until
from support.master import api_settings, json_from, salt
from support.tiers import tiered

__all__ = ["lxc1"]
OF_ENGINE = {
    "POSTGRESQL": {
        "live": ("work_mem", "9MB", "SHOW work_mem", "9MB"),
        "fixed": ("max_connections", 37, "SHOW max_connections", "37"),
        "unstartable": {"shared_preload_libraries": "missing"},
        "cache": "SELECT pg_size_bytes(current_setting('shared_buffers'))",
        "by_hand": "ALTER ROLE ann PASSWORD 'by-hand'; REVOKE CONNECT ON DATABASE shop FROM ann;"
        "ALTER ROLE ann CREATEROLE; ALTER SYSTEM SET work_mem = '1MB'; SELECT pg_reload_conf();",
    },
    "MARIADB": {
        "live": ("tmp-table-size", "9M", "SELECT @@global.tmp_table_size", str(9 * 1024**2)),
        "fixed": ("back_log", 37, "SELECT @@back_log", "37"),
        "unstartable": {"tmpdir": "/missing"},
        "cache": "SELECT @@innodb_buffer_pool_size",
        "by_hand": "ALTER USER ann@`10.0.3.0/255.255.255.248` IDENTIFIED BY 'by-hand';"
        "REVOKE SELECT ON shop.* FROM ann@`10.0.3.0/255.255.255.248`;"
        "GRANT SELECT ON *.* TO ann@`10.0.3.0/255.255.255.248`; SET GLOBAL tmp_table_size = 1048576;",
    },
}
ANN = {"name": "ann", "password": "first-password", "databases": ["shop"]}


def engine_process(container):
    return container.run("systemctl show --value --property MainPID database")


def refused(resource, match, **changes):
    with pytest.raises(Failed, match=match):
        resource.preview(**changes)


@pytest.mark.parametrize("engine", ["POSTGRESQL", pytest.param("MARIADB", marks=pytest.mark.full)])
def test_it_keeps_its_rows_through_every_change(lab, lxc1, engine):
    db, its = Instance(lab, engine, allowedAddresses=["10.0.3.0/29"]), OF_ENGINE[engine]
    assert db.preview().outputs["minionId"] == "db"
    db.up()
    db.write(1)
    guest = lxc1.container("db")
    process = engine_process(guest)
    with pytest.raises(REFUSED):
        query(db.uri(), "SELECT 1", in_clear=True)
    as_administrator(guest, engine, "CREATE DATABASE by_hand; CREATE USER by_hand;")
    assert db.settled()

    # All that is live.
    name, value, asked, spelt = its["live"]
    odd = {"name": AWKWARD, "password": PASSWORD, "databases": [AWKWARD, "shop"]}
    elsewhere = {"name": "far", "password": "far-password", "host": "10.0.3.6", "databases": ["shop"]}
    live = {"databases": [{"name": "shop"}, {"name": AWKWARD, "characterSet": "latin1"}], "size": "1GiB"}
    live |= {"users": [ANN | {"password": "second-password"}, odd, elsewhere], "settings": {name: value}}
    former = db.uri()
    assert db.preview(**live).impact == "LIVE"
    db.up(**live)
    assert (db.rows(), str(db.query(asked)[0][0]), engine_process(guest)) == ([1], spelt, process)
    assert int(guest.run("df -m --output=size /srv/database").split()[-1]) > 900
    assert db.query("SELECT number FROM orders", AWKWARD, database="shop") == [(1,)]
    db.query("CREATE TABLE own (number INT)", AWKWARD)
    for uri, changes in (
        (former, {}),
        (db.uri("far"), {}),
        *((db.uri(), {"database": n}) for n in (AWKWARD, "by_hand")),
    ):
        with pytest.raises(REFUSED):
            query(uri, "SELECT 1", **changes)
    assert db.settled()

    refused(db, "WIPE: the database .shop. is dropped", databases=live["databases"][1:], users=[])
    refused(db, "names the database .other., which is not declared", users=[ANN | {"databases": ["other"]}])
    refused(db, "another major version.*restorePoint", engineVersion="99" if engine == "POSTGRESQL" else "99.9")
    refused(db, "declare another database", databases=[{"name": "shop", "characterSet": "latin1"}], users=[])
    refused(db, "characterSet: .* has no", databases=[*live["databases"], {"name": "x", "characterSet": "klingon"}])
    refused(db, "settings: .*no_such_setting", settings={"no_such_setting": "1"})
    refused(db, "cannot shrink", size="600MiB")
    refused(db, "REBOOT.*above maxImpact LIVE", settings={its["fixed"][0]: 37}, maxImpact="LIVE")
    assert db.preview(users=[ANN | {"password": UNKNOWN}]).impact == "LIVE"

    as_administrator(guest, engine, its["by_hand"])
    assert db.refresh()
    assert db.drift == "DRIFT: settings changed; users changed"
    db.refresh()
    assert db.drift == ""
    told = db.up()
    assert 'gets "shop" and loses its privileges on the whole server and gets its password' in told.text
    assert (told.impact, db.rows(), str(db.query(asked)[0][0])) == ("LIVE", [1], spelt)

    name, value, asked, spelt = its["fixed"]
    cache = db.query(its["cache"])
    told = db.up(settings={name: value}, memory="2GiB", users=[ANN], databases=[{"name": "shop"}], maxImpact="WIPE")
    assert (told.impact, db.rows(), str(db.query(asked)[0][0])) == ("WIPE", [1], spelt)
    assert db.query(its["cache"])[0][0] > 1.9 * cache[0][0]
    listing = "SELECT datname FROM pg_database" if engine == "POSTGRESQL" else "SHOW DATABASES"
    assert {"by_hand", "shop"} == {
        n for n in as_administrator(guest, engine, listing).split("\n") if n[0] in "ab" or n == "shop"
    }
    assert db.settled()

    said = db.destroy().text
    (backup,) = backup_files(lab)
    assert (backup.name in said, lxc1.names(), [*lxc1.path.glob(".*-volumes/*")]) == (True, set(), [])


@pytest.mark.parametrize("engine", tiered(ENGINES, full=["POSTGRESQL"]))
def test_its_data_outlives_its_guest(lab, lxc1, engine):
    db = Instance(lab, engine)
    db.up()
    db.write(1)
    authority, guest = db.outputs["caCertificate"], lxc1.container("db")

    with pytest.raises(Failed, match="the instance runs with its previous settings"):
        db.up(settings=OF_ENGINE[engine]["unstartable"])
    assert db.rows() == [1]
    db.up(settings=None)

    guest.run("touch /marker; systemctl stop database")
    assert (db.refresh(), db.drift) == (True, "DRIFT: status ACTIVE → its engine does not run")
    assert (db.up().impact, db.rows()) == ("LIVE", [1])

    (image := lab.folder / "other-database.tar").symlink_to(lab.database_image)
    told = db.up(image=str(image))
    assert (told.impact, "The data stays on its volume" in told.text) == ("REBOOT", True)
    assert (db.rows(), guest.run("ls /marker")) == ([1], "")
    db.write(2)

    lxc1.command("destroy", "--force", "db")
    assert (db.refresh(), "its guest is gone" in db.drift) == (True, True)
    assert "its guest is made anew" in db.up().text
    assert (db.rows(), db.outputs["caCertificate"], db.settled()) == ([1, 2], authority, True)

    db.urn = db.urn.replace("::db", "::renamed")
    assert "learn the new name" in db.up().text

    # As the engine does for --replace.
    guest.run("touch /marker")
    old, db.id, db.inputs = db.fork(), None, {}
    refused(db, "in an `up` of their own", users=[])
    refused(db, "in an `up` of their own", users=[ANN | {"databases": []}])
    assert db.preview().impact == "REPLACE"
    db.up()
    assert "not deleted" in old.destroy().text
    assert (db.rows(), guest.run("ls /marker"), db.settled()) == ([1, 2], "", True)
    image.unlink()

    db.query("DROP DATABASE shop") if engine == "MARIADB" else as_administrator(guest, engine, "DROP DATABASE shop")
    assert (db.refresh(), "databases changed" in db.drift) == (True, True)
    db.up()
    db.write(3)

    lxc1.command("stop", "db")
    said = db.destroy().text
    assert "its volume is kept in place of a last backup" in said
    kept = Managed("Volume", {}, api_settings()).adopt(said.split()[-1])
    assert (lxc1.names(), kept.outputs["attachedTo"]) == (set(), [])
    assert [*lxc1.path.glob(".*-volumes/*")] != []


@pytest.mark.parametrize("engine", tiered(ENGINES, full=["MARIADB"]))
def test_a_backup_outlives_its_instance_and_a_replica_follows(lab, lxc1, engine):
    odd = {"name": AWKWARD, "password": PASSWORD, "databases": [AWKWARD]}
    allowed = {"allowedAddresses": ["10.0.3.1"]}
    db = Instance(lab, engine, databases=[{"name": "shop"}, {"name": AWKWARD}], users=[ANN, odd], **allowed)
    db.up()
    db.write(1)
    db.query("CREATE TABLE own AS SELECT 'é' AS word", AWKWARD)
    backup = Managed("DatabaseBackup", {"instance": db.id}, api_settings())
    backup.up()
    db.write(2)

    replica = Instance(lab, engine, "copy", replicaOf="db", databases=None)
    replica.up()
    db.write(3)
    wait_until(lambda: replica.rows() == [1, 2, 3])
    with pytest.raises(DENIED, match=r"read.only"):
        replica.query("INSERT INTO orders VALUES (4)")
    assert (replica.settled(), db.settled()) == (True, True)
    lxc1.container("copy").run("systemctl restart database")
    db.write(4)
    wait_until(lambda: not replica.refresh() and replica.rows() == [1, 2, 3, 4], seconds=60)

    promoted = {"replicaOf": None, "databases": [{"name": "shop"}], "deletionPolicy": "DELETE"}
    refused(replica, "allowedAddresses: once promoted", **promoted)
    told = replica.up(**promoted, **allowed)
    assert (told.impact, "it is promoted" in told.text) == ("LIVE", True)
    replica.write(9)
    db.write(5)
    assert (replica.rows(), db.rows()) == ([1, 2, 3, 4, 9], [1, 2, 3, 4, 5])
    slots = "pg_replication_slots" if engine == "POSTGRESQL" else "mysql.user WHERE User LIKE '%replica%'"
    assert as_administrator(lxc1.container("db"), engine, f"SELECT count(*) FROM {slots}") == "0"
    replica.destroy()

    odd_uri, last = db.uri(AWKWARD), db.destroy().text.split('"')[-2]
    assert "not deleted" in Managed("DatabaseBackup", {}, api_settings()).adopt(backup.id).destroy().text
    assert backup.preview(instance="db").impact == "LIVE"
    assert (backup.settled(), len(backup_files(lab))) == (True, 2)
    assert {each["id"] for each in json_from("list")["objects"] if "Database" in each["kind"]} == {backup.id, last}
    other = next(each for each in ENGINES if each != engine)
    refused(Instance(lab, other, restorePoint=backup.id), "restorePoint: the backup holds")

    restored = Instance(lab, engine, restorePoint=backup.id, users=[ANN | {"password": "new-password"}])
    restored.up()
    assert (restored.rows(), restored.settled()) == ([1], True)
    assert query(odd_uri, "SELECT word FROM own", host=restored.outputs["hostname"]) == [("é",)]
    refused(restored, "REPLACE: restorePoint changes", restorePoint=last)
    assert restored.up(restorePoint=last, maxImpact="REPLACE").delete_first
    assert restored.rows() == [1, 2, 3, 4, 5]
    backup.destroy()
    assert (restored.settled(), len(backup_files(lab))) == (True, 2)


@pytest.mark.full
def test_a_container_moves_with_its_rows_and_gets_new_grains(lab, lxc1, second_lxc):
    db = Instance(lab, "POSTGRESQL")
    db.up()
    db.write(1)
    assert db.up(host="kvm2").impact == "REBOOT"
    assert (db.rows(), lxc1.names(), db.settled()) == ([1], set(), True)

    # Its minion is a service of systemd.
    started, minion = db.query("SELECT pg_postmaster_start_time()"), db.program["minion"] | {"grains": {"tier": "gold"}}
    assert db.up(minion=minion).impact == "LIVE"
    assert (salt("db", "grains.get", "tier"), db.query("SELECT pg_postmaster_start_time()")) == ("gold", started)
    db.destroy()
    assert second_lxc.files() == set()


@pytest.mark.full
def test_a_damaged_backup_makes_no_instance_with_part_of_the_data(lab, lxc1):
    db = Instance(lab, "POSTGRESQL")
    db.up()
    db.write(1)
    last = db.destroy().text.split('"')[-2]
    (path,) = backup_files(lab)
    whole = path.read_bytes()
    path.write_bytes(whole[:-8] + bytes(8))
    restored = Instance(lab, "POSTGRESQL", restorePoint=last)
    with pytest.raises(Failed, match="did not arrive whole"):
        restored.up()
    assert lxc1.container("db").run("ss -Hltn sport = 5432") == ""
    path.write_bytes(whole)
    restored.up()
    assert (restored.rows(), restored.settled()) == ([1], True)


@pytest.mark.full
def test_a_missing_engine_is_installed_and_follows_its_flavor(lab, lxc1):
    db = Instance(lab, "POSTGRESQL", engineVersion="14", memory=None, flavor="m1.small")
    with pytest.raises(Failed, match="has no PostgreSQL 14, and could not install it"):
        db.up()
    guest = lxc1.container("db")
    guest.run("PATH=$PATH:/usr/sbin:/sbin DEBIAN_FRONTEND=noninteractive dpkg --purge postgresql postgresql-15")
    assert guest.run("ls /usr/lib/postgresql/15/bin/postgres") == ""
    db.up(engineVersion=None)
    db.write(1)
    assert (plain(db.outputs)["engineVersion"], db.rows(), db.settled()) == ("15", [1], True)
    assert db.query("SHOW shared_buffers") == [("512MB",)]
    assert "REBOOT: the engine is restarted" in db.up(flavor="m1.medium").text
    assert (db.query("SHOW shared_buffers"), db.rows()) == ([("1GB",)], [1])
