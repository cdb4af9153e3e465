"""State on embedded Salt, which is a masterless minion."""

import os
import shutil
import signal
import threading
import time
from pathlib import Path

import psutil
import pytest

from support.engine import UNKNOWN, Failed, Managed, provider, secret
from support.hypervisor import wait_until
from support.states import file_state

WEB = file_state("index", "hello") + file_state("robots", "none")
PASSWORD = "s3cret-<&'pass"


@pytest.fixture
def state(tree, settings):
    return lambda *sls, **inputs: Managed(
        "State", {"minion": "local"} | ({"sls": list(sls)} if sls else {}) | inputs, settings
    )


def test_an_edited_file_and_a_change_by_hand_are_named_and_mended(state, tree):
    tree.write(web=WEB)
    web = state("salt://web.sls")
    assert (web.preview().text, tree.read("index")) == ("LIVE: 2 of 2 states change: file index, file robots", None)
    web.up()
    assert (tree.read("index"), web.outputs["results"]) == (
        "hello",
        {"local": {"changed": 2, "unchanged": 0, "failed": 0}},
    )
    assert web.settled()

    tree.write(web=WEB.replace("hello", "welcome"))
    assert (web.up().text, tree.read("index")) == ("LIVE: 1 of 2 states changes: file index", "welcome")
    (tree.out / "robots").write_text("all")
    assert (web.refresh(), web.drift) == (True, "DRIFT: 1 of 2 states changes: file robots")
    web.up()
    assert (tree.read("robots"), web.refresh()) == ("none", False)
    web.destroy()
    assert tree.read("index") == "welcome"


def test_the_highstate_and_a_trigger(state, tree):
    with pytest.raises(Failed, match="no top file gives it a state"):
        state().preview()
    # Test mode takes it to have nothing to do.
    hidden = "{% if not opts.test %}hidden: {cmd.run: [name: echo x >>OUT/runs]}{% endif %}\n"
    tree.write(top="base: {'*': [web]}", web=WEB + hidden)
    high = state(triggers=[1])
    assert "test mode did not foresee these changes: cmd hidden" in high.up().text
    assert (high.up().changes, high.up(maxImpact="LIVE").text) == (False, "LIVE: maxImpact: only the state changes")
    assert (high.up(triggers=[2]).properties, tree.read("runs")) == (["triggers"], "x\nx")


def test_nothing_is_applied_if_the_minions_own_test_finds_more(state, tree):
    counted = "{% set runs = salt['cmd.shell']('echo x >>OUT/renders; wc -l <OUT/renders') | int %}\n"
    tree.write(web=counted + WEB + "{% if runs > 1 %}\n" + file_state("late", "x") + "{% endif %}")
    with pytest.raises(Failed, match=r"states would change that the preview did not name: file late. Preview again"):
        state("web").up()
    assert os.listdir(tree.out) == ["renders"]


def test_a_failure_names_the_state_and_its_comment_without_a_secret(state, tree, tmp_path):
    login = """
        login {{ pillar.db.user }}:
          cmd.run:
            - name: {{ ("test -e OUT/ready || exit 3 # " ~ pillar.db.word) | json }}
            - unless: test -e OUT/ready
    """
    tree.write(db=login)
    db = state("db", pillar={"db": {"user": "ann", "word": secret(PASSWORD)}})
    with pytest.raises(Failed) as failure:
        db.up()
    assert str(failure.value).startswith('minion "local": cmd login ann failed: Command "test -e ')
    assert str(failure.value).endswith('exit 3 # [secret]" run')
    assert (db.outputs["results"]["local"]["failed"], db.refresh()) == (1, True)
    (tree.out / "ready").touch()
    assert (db.up().text, db.settled()) == ("LIVE: 0 of 1 states change", True)
    files = [path for path in (tmp_path / "state").rglob("*") if path.is_file()]
    (note,) = (path for path in files if b"s3cret" in path.read_bytes())
    assert (note.parent.name, note.stat().st_mode & 0o777) == ("State", 0o600)
    db.destroy()
    assert not note.exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "No matching sls found for 'web' in env 'base'"),
        ("a: {{ pillar.word }}\n b: c: d", "Rendering SLS 'base:web' failed: mapping values are not allowed"),
        ("a: {{ pillar.typo }}", "Rendering SLS 'base:web' failed: Jinja variable .* has no attribute 'typo'"),
    ],
)
def test_states_that_do_not_compile_fail_the_preview(state, tree, text, cause):
    tree.write(**({"web": text} if text else {}))
    with pytest.raises(Failed, match=f"on local, its states did not compile: {cause}") as failure:
        state("web", pillar={"word": PASSWORD}).preview()
    assert "s3cret" not in str(failure.value)


def test_a_reboot_is_told_and_held_to_the_limit(state, tree):
    tree.write(web="restart: {cmd.run: [name: 'reboot --help # never run']}")
    assert state("web").preview().text == "REBOOT: 1 of 1 states changes: cmd restart (REBOOT)"
    with pytest.raises(Failed, match=r"cmd restart \(REBOOT\) is above maxImpact LIVE"):
        state("web", maxImpact="live").preview()


def test_on_delete_and_unknown_values(state, tree):
    tree.write(web=WEB, bye="gone: {file.absent: [name: OUT/index]}\nready: {file.exists: [name: OUT/ready]}")
    web = state("web", onDelete=["bye"])
    assert web.preview(pillar={"a": UNKNOWN}).text == "LIVE: any state may change, since pillar is not known yet"
    web.up()
    with pytest.raises(Failed, match=r"file ready failed: Specified path .* does not exist"):
        web.destroy()
    (tree.out / "ready").touch()
    web.destroy()
    assert (tree.read("index"), tree.read("robots")) == (None, "none")


def test_import(state, tree, settings):
    tree.write(web=WEB)
    web = state("web", pillar={"word": secret(PASSWORD)}, triggers=["a"])
    web.up()
    imported = Managed("State", {}, settings).adopt(web.id)
    assert (imported.inputs, imported.settled()) == (web.inputs, True)
    with pytest.raises(Failed, match="the master knows of no State"):
        Managed("State", {}, settings).adopt("web")


SLOW = """
    first: {cmd.run: [name: 'echo $PPID >>OUT/pids', creates: OUT/go]}
    slow: {cmd.run: [name: 'until test -e OUT/go; do sleep 0.1; done', creates: OUT/go]}
"""


@pytest.mark.full
def test_a_long_run_shows_progress_and_the_next_waits_for_it(state, tree):
    tree.write(slow=SLOW)
    slow = state("slow")
    slow.timeout = 8
    with pytest.raises(Failed, match=r"customTimeouts. passed while applying states: 1 of 2 are done. The run goes on"):
        slow.up()
    slow.timeout = 0
    threading.Timer(2, (tree.out / "go").touch).start()
    assert (slow.up().text, len(tree.read("pids").split())) == ("LIVE: 0 of 2 states change", 1)


def test_a_run_that_is_killed_is_an_error(state, tree):
    def kill():
        pid = int(wait_until(lambda: tree.read("pids")))
        time.sleep(0.5)
        for process in (worker := psutil.Process(pid), *worker.children(recursive=True)):
            process.send_signal(signal.SIGKILL)

    tree.write(slow=SLOW)
    threading.Thread(target=kill).start()
    with pytest.raises(Failed, match="its state run was killed"):
        state("slow").up()
    assert len(tree.read("pids").split()) == 1


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"target": "*"}, "minion: give minion or target, and not both"),
        ({"minion": "web*"}, "for several, give target"),
        ({"minion": "kvm9"}, "minion: no master is set"),
        ({"batch": "5"}, "batch: only a State with a target runs in batches"),
        ({"sls": ["web,db"]}, "give one SLS for each entry"),
    ],
)
def test_bad_input(state, inputs, cause):
    with pytest.raises(Failed, match=cause):
        state("web", **inputs).preview()


BYE = "gone: {file.absent: [name: OUT/index]}"


@pytest.mark.parametrize("name", ["web", "renamed"])
def test_on_delete_spares_what_a_replacement_has_applied(tree, settings, name):
    tree.write(web=WEB, bye=BYE)
    program = {"minion": "local", "sls": ["web"], "onDelete": ["bye"]}
    old, new = (Managed("State", program, settings, f"prod/{each}") for each in ("web", name))
    old.up()
    new.up(**({"pillar": {"a": 1}} if name == "web" else {}))
    warning = f'onDelete is not applied to local, since the State "{name}" has taken over these states there'
    assert old.destroy().text == warning
    assert tree.read("index") == "hello"
    new.destroy()
    assert tree.read("index") is None


def test_its_pillar_lasts_through_a_reload(state, tree):
    (tree.root / "late.j2").write_text("{{ salt['pillar.get']('word', 'lost') }}")
    tree.write(
        web="""
        first: {file.managed: [name: OUT/first, contents: x, reload_pillar: true]}
        late: {file.managed: [name: OUT/late, source: 'salt://late.j2', template: jinja]}
        """
    )
    state("web", pillar={"word": "kept"}).up()
    assert tree.read("late") == "kept"


@pytest.mark.full
def test_a_state_whose_guest_is_kept_stopped_is_left_alone(state, tree, declare):
    def up(**change):
        with provider(web.settings) as run:
            guest.check(run, guest.program, {})
            return web.step(run, web.program | change, preview=False)

    tree.write(web=WEB)
    guest, web = declare(name="local", powerState="STOPPED"), state("web")
    web.up()
    tree.write(web="{% do salt['cmd.shell']('touch OUT/tested') %}")
    assert up().text == "it is not tested on local, whose guest is kept stopped"
    assert (up().changes, web.refresh(), tree.read("tested")) == (False, False, None)
    with pytest.raises(Failed, match="set its powerState to RUNNING"):
        up(triggers=[1])
    tree.write(web=WEB)
    assert (web.up().changes, web.settled()) == (True, True)


def test_notes_of_format_1_are_read(tree, settings):
    shutil.copytree(
        Path(__file__).with_name("format_1_states") / "state", settings["hostSettings"]["state_dir"], dirs_exist_ok=True
    )
    tree.write(web=file_state("index", "{{ pillar.word }}"))
    (tree.out / "index").write_text("frozen\n")
    imported = Managed("State", {}, settings).adopt("5b0f6a52-7d0c-4a57-9d43-0e6f3c1d2a11")
    assert imported.inputs == {"minion": "local", "sls": ["web"], "pillar": {"word": secret("frozen")}}
    assert imported.settled()
