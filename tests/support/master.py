"""The lab's master, as its administrator sees it."""

import json
import os
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from lab import master
from lab.parts import MINIONS
from support.hypervisor import wait_until

KEYS = Path("/etc/salt/pki/master/minions")
# For a test that stops a minion.
IMPATIENT = {"responseTimeout": "8s"}


def command(*arguments, **variables):
    """`pulumi-salt`: its exit code and all that it printed."""
    done = subprocess.run(["pulumi-salt", *arguments], capture_output=True, text=True, env=os.environ | variables)
    return done.returncode, done.stdout + done.stderr


def json_from(*arguments):
    """Without the lines of progress, which a slow run prints."""
    done = subprocess.run(["pulumi-salt", *arguments, "--json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def api_settings(**changes):
    variables = {"apiUrl": "URL", "username": "USER", "password": "PASS", "eauth": "EAUTH", "caBundle": "CA_BUNDLE"}
    return {name: os.environ[f"SALTAPI_{variable}"] for name, variable in variables.items()} | changes


@contextmanager
def _session():
    api = api_settings()
    with httpx.Client(base_url=api["apiUrl"], verify=ssl.create_default_context(cafile=api["caBundle"])) as http:
        login = http.post("/login", json={name: api[name] for name in ("username", "password", "eauth")}, timeout=30)
        http.headers["X-Auth-Token"] = login.json()["return"][0]["token"]
        yield http


def salt(minion, function, *arguments, seconds=20):
    with _session() as http:
        low = {"client": "local", "tgt": minion, "fun": function, "arg": arguments, "timeout": seconds}
        return http.post("/", json=[low], timeout=seconds + 30).json()["return"][0].get(minion)


def salt_on_all(minions, function, seconds=60):
    with _session() as http:
        low = {"client": "local", "tgt": minions, "tgt_type": "list", "fun": function, "timeout": seconds}
        return http.post("/", json=[low], timeout=seconds + 30).json()["return"][0]


def wait_for_minions(*minions):
    def answers(minion):
        with suppress(httpx.HTTPError, ValueError):
            return salt(minion, "test.ping", seconds=2) is True

    for minion in minions:
        wait_until(lambda minion=minion: answers(minion))


@contextmanager
def grain(minion, name, value):
    assert salt(minion, "grains.setval", name, value) == {name: value}
    wait_until(lambda: salt(minion, "match.compound", f"G@{name}:{value}"))
    try:
        yield
    finally:
        salt(minion, "grains.delkey", name)
        wait_until(lambda: salt(minion, "match.compound", f"G@{name}:{value}") is False)


def on_host(lab, host, path):
    """A path under a minion's /etc, /run, /srv or /var."""
    return lab.folder / "hosts" / host / path.lstrip("/")


def salt_run(*arguments):
    done = subprocess.run([master.program("salt-run"), "--out=json", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout or "null")


def restart_master(lab, **settings):
    Path("/etc/salt/master.d/a-test.conf").write_text(json.dumps(settings))
    with lab.stopped("local", "salt-api"), lab.stopped("local", "salt-master"):
        pass


def restart_minion(lab, host, **settings):
    (folder := on_host(lab, host, "/etc/salt/minion.d")).mkdir(exist_ok=True)
    with lab.stopped(host, "salt-minion"):
        (folder / "a-test.conf").write_text(json.dumps(settings))
    wait_for_minions(host)


def minion_process(lab, host):
    return psutil.Process(int(on_host(lab, host, "/run/salt-minion.pid").read_text()))


@contextmanager
def frozen(process):
    family = [process, *process.children(recursive=True)]
    for each in family:
        with suppress(psutil.NoSuchProcess):
            each.suspend()
    try:
        yield
    finally:
        for each in family:
            with suppress(psutil.NoSuchProcess):
                each.resume()


def accepted_keys():
    """Those of guests, by minion id."""
    return {path.name: path.read_text() for path in KEYS.iterdir() if path.name not in MINIONS}


class Events(list):
    def jobs_for(self, minion):
        """The function of each."""
        return [e["data"]["fun"] for e in self if e["tag"].endswith("/new") and minion in e["data"].get("minions", ())]

    def publishes(self, operation=None):
        """How many jobs there were, or how many carried that operation of ours."""
        jobs = [e["data"] for e in self if e["tag"].startswith("salt/job/") and e["tag"].endswith("/new")]
        return sum(not operation or operation in job["arg"][0]["request"]["operations"] for job in jobs)


@contextmanager
def recorded_events():
    """All that any user of salt-api can see on /events."""
    events = Events()

    def record(lines):
        for event in (json.loads(line[6:]) for line in lines if line.startswith("data: ")):
            events.append(event)
            if event["tag"].endswith("/hook/end"):
                return

    def has_seen(marker):
        http.post(f"/hook/{marker}", json={})
        return any(event["tag"].endswith(f"/hook/{marker}") for event in events)

    with _session() as http, http.stream("GET", "/events", timeout=None) as stream:
        threading.Thread(target=record, args=(stream.iter_lines(),), daemon=True).start()
        wait_until(lambda: has_seen("start"))
        try:
            yield events
        finally:
            wait_until(lambda: has_seen("end"))


def files_with(text, *folders):
    found = []
    for path in (path for folder in folders for path in Path(folder).rglob("*")):
        with suppress(OSError):
            found += [path] if path.is_file() and text.encode() in path.read_bytes() else []
    return found
