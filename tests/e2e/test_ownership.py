"""One guest has one owner, through the real CLI."""

import json
import os
import signal
import subprocess
import time

import pytest

from pulumi_salt_host import __version__
from support.engine import Failed, Managed
from support.hypervisor import wait_until
from support.master import api_settings, command, frozen, minion_process, recorded_events

STOPPED = {"vcpus": 1, "memory": "64MiB", "power_state": "STOPPED"}


@pytest.mark.full
def test_a_second_stack_hears_whose_guest_it_is_and_cannot_delete_it(lab, new_stack, kvm1):
    first, second = new_stack("api"), new_stack("api")
    for stack in (first, second):
        stack.declare("VirtualMachine", "web", name="web", host="kvm1", image=lab.image, **STOPPED)
    first.up()
    owner = f'belongs to "web" of the stack test/{first.run("stack", "--show-name").strip()}'
    said = second.up(fails=True)
    assert owner in said
    advised = said.partition("take it over: pulumi ")[2].split()[:4]
    assert owner in second.run(*advised, "--yes", "--skip-preview", "--protect=false")
    assert owner in second.destroy(fails=True)
    assert list(kvm1.guests()) == ["web"]
    assert command("disown", "kvm1/web")[0] == 0
    second.destroy()
    assert (kvm1.guests(), kvm1.files()) == ({}, set())


@pytest.mark.parametrize(
    "kind", ["libvirt", *(pytest.param(kind, marks=pytest.mark.full) for kind in ("lxc", "esxi", "nova"))]
)
def test_an_update_takes_a_guest_over_and_says_so(lab, kind, request):
    fixture, resource, program = {
        "libvirt": ("kvm1", "VirtualMachine", {"host": "kvm1", "image": lab.image}),
        "lxc": ("lxcs", "Container", {"host": "lxc1", "template": "busybox"}),
        "esxi": ("esxi", "VirtualMachine", {"host": "esx1@kvm1", "image": lab.hosts["esx1@kvm1"]["image"]}),
        "nova": ("nova", "VirtualMachine", {"host": "cloud1@kvm1", "image": "debian", "flavor": "m1.tiny"}),
    }[kind]
    request.getfixturevalue(fixture)
    sizes = {} if kind == "nova" else {"vcpus": 1, "memory": "64MiB", "powerState": "STOPPED"}
    (first := Managed(resource, program | sizes | {"name": "web"}, api_settings(), "one/web")).up()
    second = Managed(resource, {}, api_settings(), "two/web").adopt(f"{program['host']}/web")
    assert 'This takes it over from "web" of the stack test/one' in second.up(metadata={"a": "b"}).text
    with pytest.raises(Failed, match='belongs to "web" of the stack test/two'):
        first.destroy()
    # As after `pulumi stack rename`, with an alias.
    second.urn = second.urn.replace("two", "three").replace("web", "www")
    second.destroy()
    first.refresh()
    assert first.id is None


@pytest.mark.parametrize("verb", ["destroy", pytest.param("up", marks=pytest.mark.full)])
def test_the_old_name_of_a_resource_that_was_imported_anew_leaves_the_guest(lab, stack, local, verb):
    stack.declare("VirtualMachine", "old", name="web", host="local", image=lab.image, **STOPPED)
    stack.up()
    urn, stack.resources = stack.state()["old"]["urn"], {"new": stack.resources["old"]}
    # Without the version it gets another default provider than the program's, and Pulumi then refuses `up --target`.
    wanted = {"type": "salt:index:VirtualMachine", "name": "new", "id": "local/web", "version": __version__}
    (stack.folder / "import.json").write_text(json.dumps({"resources": [wanted]}))
    stack.run("import", "--file=import.json", "--yes", "--skip-preview", "--protect=false")
    stack.run(verb, "--yes", "--skip-preview", "--target", urn)
    assert (list(local.guests()), list(stack.state())) == (["web"], ["new"])
    stack.destroy()
    assert (local.guests(), local.files()) == ({}, set())


def press_ctrl_c(cli, expected):
    if cli.poll() is None:
        os.killpg(cli.pid, signal.SIGINT)
        next((line for line in cli.stdout if expected in line), None)


@pytest.mark.parametrize("round_", [0, *(pytest.param(n, marks=pytest.mark.full) for n in range(1, 4))])
def test_ctrl_c_twice_while_named_guests_are_confirmed_needs_no_import(lab, declare, api_stack, kvm1, round_):
    for number in range(8):
        declare(f"vm{number}", "kvm1", name=f"vm{number}")
    with recorded_events() as events:
        cli = api_stack.start("up", "--yes", "--skip-preview", stderr=subprocess.STDOUT, start_new_session=True)
        # A quick create confirms its own guest, and a slow one is followed by a job that does.
        while not any("'create'" in str(event["data"].get("arg")) for event in list(events)):
            assert cli.poll() is None, cli.stdout.read()
        wait_until(lambda: len(kvm1.guests()) == 8)
        # The provider keeps its note of a guest only if it hears the first Ctrl-C before it answers. So the answers
        # that are still to come wait for that, and the engine gets time to save the others.
        with frozen(minion_process(lab, "kvm1")):
            time.sleep(3)
            press_ctrl_c(cli, "cancelling")
            time.sleep(1)
        time.sleep(round_ / 10)
        press_ctrl_c(cli, "terminating")
        cli.communicate(timeout=60)
    api_stack.run("cancel", "--yes")
    api_stack.up()
    assert {entry["id"] for entry in api_stack.state().values()} == set(kvm1.guests().values())
    assert len(kvm1.guests()) == 8
