"""State, Pillar and query on real minions."""

import asyncio
import os
import shutil
import subprocess
import threading

import pytest

from lab import master
from lab.checkout import ROOT
from pulumi_salt_host.protocol.errors import HostError
from pulumi_salt_provider.transport.choice import make_dispatcher
from support import calls
from support.engine import Failed, Managed, provider, secret
from support.hypervisor import wait_until
from support.master import (
    IMPATIENT,
    api_settings,
    command,
    json_from,
    recorded_events,
    restart_master,
    salt,
    wait_for_minions,
)
from support.stack import ref
from support.states import PILLARS, file_state

OWN = "{{ grains.id }}"
PER_MINION = f"mark:\n  file.managed:\n    - name: OUT/{OWN}\n    - contents: {{{{ pillar.get('word', 'hello') }}}}\n"


def declared(kind, user="admin", **inputs):
    return Managed(kind, inputs, api_settings(username=user))


@pytest.mark.full
def test_a_target_goes_in_batches_and_stops_at_the_first_failure(tree):
    guard = f"guard: {{cmd.run: [name: 'false', onlyif: 'test -e OUT/{OWN}.broken']}}\n"
    tree.write(mark=PER_MINION + guard, bye=f"gone: {{file.absent: [name: 'OUT/{OWN}']}}")
    (tree.out / "kvm2.broken").touch()
    marks = declared("State", "writer", target="N@hypervisors or lxc1", sls=["mark"], batch=1, onDelete=["bye"])
    with pytest.raises(Failed, match='minion "kvm2": cmd guard failed: Command "false" run\nNot begun: lxc1'):
        marks.up()
    assert [tree.read(minion) for minion in ("kvm1", "kvm2", "lxc1")] == ["hello", "hello", None]
    (tree.out / "kvm2.broken").unlink()
    told = marks.up(target="kvm2 or lxc1")
    assert (
        told.text == "LIVE: on kvm2, 0 of 2 states change; on lxc1, 1 of 2 states changes: file mark; "
        "on kvm1, 1 of 1 states changes: file gone; it leaves kvm1, which gets onDelete"
    )
    assert ([tree.read(minion) for minion in ("kvm1", "lxc1")], marks.outputs["minions"]) == (
        [None, "hello"],
        ["kvm2", "lxc1"],
    )
    assert [(each["kind"], each["host"]) for each in json_from("list")["objects"]] == [("State", "kvm2 or lxc1")]


@pytest.mark.full
def test_what_a_leaving_minion_gets_is_held_to_the_limit(tree):
    tree.write(mark=PER_MINION, bye="restart: {cmd.run: [name: 'reboot --help # never run']}")
    marks = declared("State", target="kvm*", sls=["mark"], onDelete=["bye"], maxImpact="LIVE")
    marks.up()
    with pytest.raises(Failed, match=r"on kvm2, cmd restart \(REBOOT\) is above maxImpact LIVE"):
        marks.up(target="kvm1")


@pytest.mark.full
def test_a_minion_whose_grains_the_master_has_lost_keeps_its_place(tree):
    old, new = (declared("Pillar", target=target, data={"a": 1}) for target in ("G@id:kvm*", "kvm* and not G@id:kvm2"))
    old.up()
    subprocess.run([master.program("salt-run"), "cache.clear_all", "kvm2"], check=True, capture_output=True)
    told = (old.preview().changes, new.preview().text)
    old.destroy()
    assert told == (False, "LIVE: it is served to kvm1")


@pytest.mark.full
def test_pillars_of_format_1_are_served(tree):
    shutil.copy(ROOT / "tests/protocol/format_1_states/pillars.json", PILLARS)
    shutil.chown(PILLARS, master.USER)
    imported = Managed("Pillar", {}, api_settings()).adopt("app")
    assert imported.inputs == {"name": "app", "minion": "kvm1", "data": {"app": {"word": secret("frozen")}}}
    salt("kvm1", "saltutil.refresh_pillar", "wait=True")
    assert word_of("kvm1") == "frozen"
    imported.destroy()


@pytest.mark.full
def test_a_silent_minion_is_an_error_before_any_is_changed(tree, lab):
    tree.write(mark=PER_MINION)
    marks = Managed("State", {"target": "kvm*", "sls": ["mark"]}, api_settings(**IMPATIENT))
    marks.up()
    tree.write(mark=PER_MINION.replace("hello", "bye"))
    with lab.stopped("kvm2", "salt-minion"):
        assert "on kvm2, nothing is known, since it does not answer" in marks.preview().text
        for step in (marks.up, marks.refresh):
            with pytest.raises(Failed, match='"kvm2": the minion did not answer'):
                step()
    wait_for_minions("kvm2")
    assert tree.read("kvm1") == "hello"


def test_a_reader_tests_what_was_applied_and_nothing_of_its_choice(tree):
    template = "{% do salt['cmd.shell'](pillar.get('command', 'true')) %}\n" + PER_MINION
    tree.write(mark=template, other="{% do salt['cmd.shell']('touch OUT/ran') %}")
    mark = declared("State", minion="kvm1", sls=["mark"])
    mark.up()
    mark.settings = api_settings(username="reader")
    tree.write(mark=template.replace("hello", "bye"))
    assert (mark.preview().text, mark.refresh()) == ("LIVE: 1 of 1 states changes: file mark", True)
    evil = {"command": f"touch {tree.out}/ran"}
    assert mark.preview(pillar=evil).text.startswith(
        "LIVE: any state may change, since testing new states or new pillar needs"
    )

    async def ask(specs, pending):
        with pytest.raises(HostError, match=r"needs pulumi_host.apply"):
            await calls.read(dispatcher, "kvm1", "test_states", specs=specs, pending=pending)

    async def ask_all():
        await asyncio.gather(
            *(
                ask({mark.id: spec}, [])
                for spec in (
                    {"sls": ["other"]},
                    {},
                    {"sls": ["mark"], "saltenv": "dev"},
                    {"sls": ["mark"], "pillar": evil},
                )
            ),
            ask({mark.id: None}, [{"before": {}, "after": evil, "secretPaths": []}]),
        )
        await dispatcher.adapter.close()

    dispatcher = make_dispatcher(mark.settings, {})
    asyncio.run(ask_all())
    assert tree.read("ran") is None


@pytest.mark.full
def test_a_minion_can_open_some_files_to_readers(tree):
    tree.write(mark=PER_MINION, other=PER_MINION)
    pillar = declared("Pillar", minion="lxc1", data={"pulumi": {"preview_sls": ["mar*"]}})
    pillar.up()
    told = {
        name: declared("State", "reader", minion="lxc1", sls=[name]).preview().text
        for name in ("mark", "other", "mar*")
    }
    pillar.destroy()
    assert [name for name, text in told.items() if "any state may change" not in text] == ["mark"]


@pytest.mark.full
def test_a_run_outlasts_the_restart_that_it_causes_and_waits_for_another(tree, lab):
    once = "{cmd.run: [name: 'echo x >>OUT/runs; until test -e OUT/back; do sleep 0.1; done', creates: OUT/back]}"
    tree.write(
        busy="busy: {cmd.run: [name: 'touch OUT/busy; sleep 3; rm OUT/busy']}",
    )
    tree.write(restart=f"free: {{file.missing: [name: OUT/busy]}}\nonce: {once}\n" + file_state("after", "done"))
    refused = []

    def restart():
        wait_until(lambda: tree.read("runs"))
        refused.append(salt("lxc1", "state.apply", "busy"))
        with lab.stopped("lxc1", "salt-minion"):
            pass
        (tree.out / "back").touch()

    threading.Thread(target=salt, args=("lxc1", "state.apply", "busy")).start()
    wait_until(lambda: (tree.out / "busy").exists())
    (restarting := threading.Thread(target=restart)).start()
    state = declared("State", minion="lxc1", sls=["restart"])
    assert state.up().text == "LIVE: 2 of 3 states change: cmd once, file after"
    restarting.join()
    assert (tree.read("runs"), tree.read("after"), state.outputs["results"]["lxc1"]["changed"]) == ("x", "done", 2)
    assert 'The function "state.apply" is running' in refused[0][0]
    assert "applying states: 1 of 3 are done" in state.statuses


@pytest.mark.full
@pytest.mark.own_lab
def test_a_minion_without_the_package_gets_it(tree):
    tree.write(mark=PER_MINION)
    with pytest.raises(Failed, match=r"lacks this host package. Run `pulumi-salt install mail1`"):
        declared("State", "writer", minion="mail1", sls=["mark"]).up()
    mark = declared("State", minion="mail1", sls=["mark"])
    assert mark.up().text == "LIVE: any state may change, since it lacks this host package, which `up` syncs"
    assert (tree.read("mail1"), mark.settled()) == ("hello", True)


def word_of(minion):
    return salt(minion, "pillar.get", "app:word", "unmask=True" if os.environ.get("LAB_SALT", "3008") == "3008" else "")


def test_the_master_serves_a_pillar_to_exactly_its_minions(tree):
    pillar = declared(
        "Pillar", name="app", target="G@id:kvm1 or mail1", data={"app": {"word": secret("s3cret"), "port": 80}}
    )
    assert pillar.preview().text == "LIVE: it is served to kvm1, mail1"
    pillar.up()
    assert [word_of(minion) for minion in ("kvm1", "mail1", "kvm2")] == ["s3cret", "s3cret", ""]
    assert (PILLARS.owner(), PILLARS.stat().st_mode & 0o777) == (master.USER, 0o600)
    assert pillar.up(target=None, minion="kvm2").text.endswith("it is served to kvm2; it is taken from kvm1, mail1")
    assert ([word_of(minion) for minion in ("kvm1", "kvm2")], pillar.settled()) == (["", "s3cret"], True)

    assert Managed("Pillar", {}, api_settings()).adopt("app").inputs["data"] == pillar.inputs["data"]
    with pytest.raises(Failed, match=r"pulumi_host.apply"):
        declared("Pillar", "reader").adopt("app")
    PILLARS.write_text(PILLARS.read_text().replace("s3cret", "edited"))
    assert (pillar.refresh(), pillar.drift, pillar.up().text) == (True, "DRIFT: data changed", "LIVE: data changes")
    pillar.destroy()
    assert word_of("kvm2") == ""


@pytest.mark.full
@pytest.mark.own_lab
def test_doctor_and_the_preview_tell_of_the_masters_missing_line(lab, tree):
    (pillar := declared("Pillar", minion="kvm1", data={"a": 1})).up()
    assert "ok    it serves Pillar resources" in command("doctor", "lxc1")[1]
    restart_master(lab, ext_pillar=[])
    wait_for_minions("lxc1")
    assert "FAIL  it serves no Pillar. Add `ext_pillar: [pulumi_host: {}]`" in command("doctor", "lxc1")[1]
    with pytest.raises(Failed, match="it serves no Pillar"):
        pillar.preview()


def test_a_pillars_change_shows_in_the_state_and_up_keeps_to_its_preview(tree, api_stack):
    tree.write(mark=PER_MINION + "{% if pillar.get('old') %}\n" + file_state("old", OWN) + "{% endif %}")

    def declare(**data):
        api_stack.declare("Pillar", "words", minion="kvm1", data=data)
        api_stack.declare("State", "mark", minion="kvm1", sls=["mark"], options={"depends_on": [ref("words")]})

    declare(word="one", old=True)
    api_stack.up()
    declare(word="two")
    assert "LIVE: 1 of 1 states changes: file mark" in api_stack.run("preview")
    assert tree.read("kvm1") == "one"

    # As if somebody edited the file while `up` asked for its confirmation.
    counted = "{% set runs = salt['cmd.shell']('echo x >>OUT/renders; wc -l <OUT/renders') | int %}\n"
    tree.write(mark=counted + PER_MINION + "{% if runs > 1 %}\n" + file_state("late", "x") + "{% endif %}")
    assert "states would change that the preview did not name: file late" in api_stack.run("up", "--yes", fails=True)
    assert (tree.read("kvm1"), tree.read("late")) == ("one", None)
    api_stack.run("up", "--yes")
    assert (tree.read("kvm1"), tree.read("late")) == ("two", "x")


@pytest.mark.parametrize("count", [6, pytest.param(50, marks=pytest.mark.soak)])
@pytest.mark.full
def test_a_preview_of_many_states_is_one_job_for_each_minion_and_they_run_side_by_side(tree, api_stack, count):
    minions = ("kvm1", "kvm2", "lxc1")
    # In the preview, each waits until all the minions have begun.
    waiting = "for i in $(seq 200); do test $(ls OUT/*.here | wc -l) = 3 && exit; sleep 0.1; done"
    meet = f"touch OUT/{OWN}.here; {waiting}; touch OUT/alone"
    plain = "own: {file.managed: [name: 'OUT/{{ pillar.number }}', contents: x]}\n"
    tree.write(many=plain)
    for number in range(count):
        api_stack.declare(
            "State", f"state{number}", minion=minions[number % 3], sls=["many"], pillar={"number": number}
        )
    api_stack.up()
    tree.write(many=f"{{% do salt['cmd.shell']('{meet}'.replace('{OWN}', grains.id)) %}}\n{plain}")
    (tree.out / "4").unlink()
    with recorded_events() as events:
        printed = api_stack.run("preview")
    assert (f"{count} unchanged" in printed, printed.count("to update"), "1 to update" in printed) == (True, 1, True)
    assert ([events.jobs_for(minion) for minion in minions], tree.read("alone")) == ([["pulumi_host.read"]] * 3, None)


def test_query(lab):
    def query(settings=None, **arguments):
        with provider(api_settings(**settings or {})) as run:
            return run.invoke("query", **arguments)

    ids = query({"username": "reader"}, target="kvm* or mail1", function="grains.item", args=["id"])
    assert (ids["results"], list(ids["failed"])) == ({"kvm1": {"id": "kvm1"}, "kvm2": {"id": "kvm2"}}, ["mail1"])
    assert query(target="mail1", function="grains.item", args=["id"])["results"] == {"mail1": {"id": "mail1"}}
    assert "test.ping" in query(target="lxc1", function="sys.list_functions", args=["test"])["results"]["lxc1"]
    assert "/" in query(target="lxc1", function="disk.usage", kwargs={"args": "a"})["results"]["lxc1"]

    run = {"target": "lxc1", "function": "cmd.run", "args": ["echo 007 a=b"]}
    with pytest.raises(Failed, match=r"cmd.run is not known to be read-only .* queryFunctions"):
        query(**run)
    assert query({"queryFunctions": ["cmd.*"]}, **run)["results"] == {"lxc1": "007 a=b"}
    assert (
        "pulumi_host.apply" in query({"queryFunctions": '["cmd.run"]', "username": "reader"}, **run)["failed"]["lxc1"]
    )

    async def as_a_reader():
        dispatcher = make_dispatcher(api_settings(username="reader"), {})
        with pytest.raises(HostError, match=r"cmd.run may change something"):
            await calls.read(dispatcher, "lxc1", "call_function", function="cmd.run", args=["true"], kwargs={})
        await dispatcher.adapter.close()

    asyncio.run(as_a_reader())
