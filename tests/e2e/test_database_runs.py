"""Instances through the Pulumi CLI: runs that are killed, `--replace`, import, secrets, and a virtual machine."""

import json
import re
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from pydantic.alias_generators import to_snake

from lab import checkout
from support.databases import ENGINES, NOTES, Instance, backup_files, lxc1, program, query
from support.guest_minion import CONFIG
from support.hypervisor import wait_until
from support.markers import MARKER, WORD
from support.master import api_settings, recorded_events, salt
from support.stack import ref, secret

__all__ = ["lxc1"]
pytestmark = pytest.mark.full


def declare(stack, lab, engine, resource="db", **more):
    given = {to_snake(key): value for key, value in program(lab, engine, **more).items() if value is not None}
    stack.declare("DatabaseInstance", resource, **given)


def uri_of(stack, resource="db", user="ann"):
    entries = json.loads(stack.run("stack", "export", "--show-secrets"))["deployment"]["resources"]
    outputs = next(entry["outputs"] for entry in entries if entry["urn"].endswith(f"::{resource}"))
    return json.loads(outputs["connectionUris"]["plaintext"])[user]


def kill_when(stack, has_come, *arguments):
    process = stack.start(*arguments, "--yes", "--skip-preview")
    wait_until(lambda: has_come() or process.poll() is not None)
    assert process.poll() is None, process.communicate()
    process.kill()
    process.communicate()
    stack.run("cancel", "--yes")
    stack.refresh("--clear-pending-creates")


@pytest.mark.soak
def test_runs_that_are_killed_are_finished_by_the_next(lab, lxc1, api_stack):
    def in_guest(script):
        with suppress(AssertionError, ValueError):
            (name,) = lxc1.names()
            return lxc1.container(name).run(script)

    stack = api_stack
    declare(stack, lab, "POSTGRESQL", name=None, host=None)
    kill_when(stack, lambda: [*lxc1.path.glob(".*-volumes/*/mount")], "up")
    kill_when(stack, lxc1.names, "up")
    kill_when(stack, lambda: in_guest("ls /srv/database/data"), "up")
    stack.run("up", "--yes")
    assert (len(lxc1.names()), len([*lxc1.path.glob(".*-volumes/*")])) == (1, 1)
    assert len(json.loads(NOTES.read_text())["databases"]) == 1
    query(uri_of(stack), "CREATE TABLE orders AS SELECT 1 AS number")

    in_guest("touch /marker")
    (image := lab.folder / "next-database.tar").symlink_to(lab.database_image)
    stack.change("db", image=str(image), memory="2GiB")
    kill_when(stack, lambda: not in_guest("ls /marker"), "up")
    stack.up()
    assert query(uri_of(stack), "SELECT number, current_setting('shared_buffers') FROM orders") == [(1, "512MB")]

    in_guest("touch /marker")
    stack.run("up", "--yes", f"--replace={stack.state()['db']['urn']}")
    assert (query(uri_of(stack), "SELECT number FROM orders"), in_guest("ls /marker")) == ([(1,)], "")
    stack.refresh("--expect-no-changes")

    kill_when(stack, lambda: not lxc1.names(), "destroy")
    last = re.search(r'restorePoint "(\S+)"', stack.destroy())
    (backup,) = backup_files(lab)
    assert last[1] == f"lxc1/{backup.name.partition('.')[0]}"
    declare(stack, lab, "POSTGRESQL", restorePoint=last[1], deletionPolicy="DELETE")
    stack.up()
    assert query(uri_of(stack), "SELECT number FROM orders") == [(1,)]
    stack.destroy()
    image.unlink()


def test_an_imported_instance_shows_no_change(lab, lxc1, new_stack):
    db = Instance(lab, "MARIADB", settings={"max_connections": "50"}, allowedAddresses=["10.0.3.1"])
    db.up()
    db.write(1)
    heir = new_stack("api")
    heir.import_all({"DatabaseInstance": "db"})
    assert heir.preview().steps == {}
    heir.refresh("--expect-no-changes")
    assert "not deleted, since it belongs to" in heir.destroy()
    assert db.rows() == [1]

    heir = new_stack("api", "oldest")
    heir.import_all({"DatabaseInstance": db.id})
    declare(
        heir, lab, "MARIADB", "DatabaseInstance", users=[{"name": "ann", "password": "other", "databases": ["shop"]}]
    )
    (heir.folder / "__main__.py").write_text((checkout.ROOT / "tests/support/program.py").read_text())
    heir.up()
    assert "not deleted, since it belongs to" in db.destroy().text
    assert query(uri_of(heir, "DatabaseInstance"), "SELECT number FROM orders") == [(1,)]
    heir.destroy()
    assert (lxc1.names(), len(backup_files(lab))) == (set(), 1)


@contextmanager
def command_lines():
    """Of all processes, also in containers, for as long as the block lasts."""
    seen, is_over = set(), threading.Event()

    def watch():
        while not is_over.wait(0.02):
            for pid in psutil.pids():
                with suppress(OSError):
                    seen.add(Path(f"/proc/{pid}/cmdline").read_text(errors="replace"))

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield seen
    finally:
        is_over.set()
        watcher.join()


def text_in(*places):
    files = (path for place in places for path in place.rglob("*") if path.is_file() and not path.is_symlink())
    return "\n".join(path.read_bytes().decode(errors="replace") for path in files)


@pytest.mark.own_lab(LAB_LOG_LEVEL="debug")
def test_no_secret_is_found(lab, lxc1, new_stack):
    stack, password, places = new_stack("api"), f"password-{WORD}", {}
    settings = {"POSTGRESQL": {"log_statement": "all"}, "MARIADB": {"general_log": "on", "general_log_file": "general"}}
    for engine in ENGINES:
        name, minion = engine.lower(), ref(f"{engine.lower()}.minion_id")
        users = [{"name": "ann", "password": password, "databases": ["shop"]}]
        logged = {"minion": {"config": CONFIG | {"log_level_logfile": "debug"}}, "settings": settings[engine]}
        declare(stack, lab, engine, name, name=name, users=users, **logged)
        stack.declare("Database", f"{name}-more", minion=minion, name=secret(WORD), description=secret(WORD))
        stack.declare(
            "DatabaseUser", f"{name}-bob", minion=minion, password=password, databases=[ref(f"{name}-more.name")]
        )
        stack.declare("DatabaseBackup", f"{name}-backup", instance=ref(f"{name}.id"), name=secret(WORD))
    with recorded_events() as events, command_lines() as commands:
        said = stack.run("up", "--yes", "--diff") + stack.refresh("--diff")
        for name in map(str.lower, ENGINES):
            query(uri_of(stack, name), "SELECT 'by-the-client'")
            guest = lxc1.container(name)
            places[f"the log of {name}"] = guest.run("journalctl --no-pager; cat /srv/database/data/general")
            places[f"Salt in {name}"] = text_in(
                *(guest.folder / "rootfs/var" / kind / "salt" for kind in ("log", "cache"))
            )
            assert "by-the-client" in places[f"the log of {name}"]
            assert "[DEBUG" in places[f"Salt in {name}"]
        stack.change("mariadb", databases=[], users=[])
        said += (refusal := stack.up(fails=True))
        assert 'the database "shop" is dropped' in refusal
        places["the state"] = stack.run("stack", "export")
        said += stack.destroy("--diff")
    master = lab.folder / "hosts/local/var"
    places |= {"the CLI's output": said, "/events": json.dumps(events), "the process list": "\n".join(commands)}
    places |= {"the master": text_in(master / "log", master / "cache/salt/master/jobs")}
    assert "pg_dumpall" in places["the process list"]
    # An engine has the names of its databases in its log, and in the titles of its processes.
    sought = {name: re.compile(password) if name.startswith(("the log", "the process")) else MARKER for name in places}
    found = {
        name: [line[:300] for line in text.split("\n") if sought[name].search(line)][:3]
        for name, text in places.items()
    }
    assert {name: lines for name, lines in found.items() if lines} == {}


@pytest.mark.soak
def test_a_virtual_machine_grows_moves_and_is_rebuilt(lab, lxc1, kvm1, kvm2):
    machine = {"kind": None, "host": "kvm1", "image": str(checkout.DATABASE_MACHINE), "vcpus": 1}
    db = Instance(lab, "POSTGRESQL", nics=[{"bridge": "lxcbr0"}], **machine)
    # Software emulation is slow.
    db.timeout, db.settings = 1800, api_settings(responseTimeout="3m")
    db.up()
    db.write(1)
    started = db.query("SELECT pg_postmaster_start_time()")

    assert db.up(size="1536MiB").impact == "LIVE"
    assert int(salt("db", "disk.usage", seconds=120)["/srv/database"]["1K-blocks"]) > 1400 * 1024
    assert db.up(host="kvm2").impact == "LIVE"
    assert ([*kvm1.guests()], len(kvm2.guests())) == ([], 1)
    assert (db.rows(), db.query("SELECT pg_postmaster_start_time()"), db.settled()) == ([1], started, True)

    db.write(2)
    (image := lab.folder / "next-database.qcow2").symlink_to(checkout.DATABASE_MACHINE)
    assert db.up(image=str(image), memory="1280MiB").impact == "REBOOT"
    assert db.rows() == [1, 2]
    last = db.destroy().text.split('"')[-2]
    image.unlink()
    assert (kvm2.guests(), last.partition("/")[0]) == ({}, "kvm2")

    restored = Instance(lab, "POSTGRESQL", restorePoint=last)
    restored.up()
    assert restored.rows() == [1, 2]
