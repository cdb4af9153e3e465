"""`pulumi-salt summary` on real previews, through the commands of the example workflows."""

import json
import subprocess

import pytest
import yaml

from lab.checkout import ROOT, TOOLS
from support.master import command
from support.shell import shell

WORKFLOWS = ROOT / "examples/github-actions"


def test_the_workflows_pass_actionlint():
    files = [*WORKFLOWS.glob("*.yml"), ROOT / ".github/workflows/release.yml"]
    done = subprocess.run([TOOLS / "actionlint", *files], capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def job_summary(workflow, stack, code):
    (job,) = yaml.safe_load((WORKFLOWS / f"{workflow}.yml").read_text())["jobs"].values()
    (step,) = (step for step in job["steps"] if step.get("id") == "check")
    (page := stack.folder / "page.md").write_text("")
    name = stack.run("stack", "--show-name").strip()
    variables = {"PULUMI_STACK": name, "GITHUB_STEP_SUMMARY": str(page), "SALTAPI_USER": "reader"}
    shell(step["run"], stack.folder, stack.environment | variables, code)
    return page.read_text().splitlines()


@pytest.mark.full
def test_a_pull_request_and_a_drift_check(lab, api_stack, declare, hypervisors):
    stack, kvm1 = api_stack, hypervisors["kvm1"]
    for name in ("web", "old", "db|1"):
        declare(name, "kvm1", name=name.replace("|", ""))
    stack.up()
    assert job_summary("drift", stack, 0) == ["No changes."]

    kvm1.virsh("setvcpus", "web", 2, "--config")
    kvm1.virsh("undefine", "old")
    assert job_summary("drift", stack, 2)[2:] == [
        "| web (VirtualMachine) | kvm1 | vcpus 2 → 1 (changed by hand: vcpus 1 → 2) | LIVE |",
        "| old (VirtualMachine) | kvm1 | it is gone, and is made anew | CREATE |",
    ]

    del stack.resources["old"]
    declare("new", "kvm2")
    stack.change("web", memory="1GiB")
    assert [line.split(" | ")[-1] for line in job_summary("preview", stack, 0)[2:]] == [
        "**DELETE** |",
        "LIVE |",
        "CREATE |",
    ]
    stack.change("db|1", user_data="a", user_data_update_policy="REBUILD")
    page = job_summary("preview", stack, 3)
    assert page[0] == "**Above REBOOT:** db&#124;1"
    assert page[5].startswith("| db&#124;1 (VirtualMachine) | kvm1 | userData changes: the root disk is wiped")
    assert page[5].endswith("| **WIPE** |")
    listed = json.loads(command("summary", stack.folder / "preview.json", "--json")[1])
    assert [change["resource"] for change in listed["changes"]] == ["old", "db|1", "web", "new"]

    with lab.stopped("kvm1", "libvirtd"):
        assert "libvirt does not answer" in "".join(job_summary("drift", stack, 1))


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["summary", "/none"], 1, "cannot read /none"),
        (["summary", "/dev/null"], 1, "is not the output of `pulumi preview --json`"),
        (["summary", "--max-impact", "some"], 1, "invalid choice"),
        (["doctor", "kvm3"], 1, 'no minion "kvm3"'),
        (["list", "--api-url", "salt"], 1, "apiUrl: give salt-api's URL"),
        (["list", "--orphans", "/etc/hostname"], 1, "is not the output of `pulumi stack export`"),
        (["--help"], 0, "summary"),
    ],
)
def test_a_mistake_gets_a_message_and_no_traceback(arguments, code, message):
    found, said = command(*arguments)
    assert (found, message in said, "Traceback" in said) == (code, True, False), said


@pytest.mark.full
def test_doctor_and_install_print_json(tmp_path):
    assert {
        finding["status"] for finding in json.loads(shell("pulumi-salt doctor kvm2 --json", tmp_path))["master"]
    } == {"ok"}
    assert json.loads(shell("pulumi-salt install kvm2 --json", tmp_path))["failures"] == {"kvm2": None}
