"""A program in each language creates a machine. scripts/build-languages builds them."""

import shutil

import pytest

from lab.checkout import ROOT, TOOLS
from support.shell import shell
from support.stack import without_master

BUILT = TOOLS / "languages"
COMMANDS = {
    "go": f"{BUILT}/go/program $IMAGE",
    "typescript": f"{BUILT}/node {BUILT}/typescript/main.js $IMAGE",
    "yaml": "pulumi stack init test; pulumi up --yes --skip-preview --config image=$IMAGE; pulumi stack output id",
}


@pytest.mark.full
@pytest.mark.parametrize("language", COMMANDS)
def test_it_creates_a_machine(lab, local, tmp_path, language):
    shutil.copy(ROOT / "tests/languages/yaml/Pulumi.yaml", tmp_path)
    environment = without_master() | {"IMAGE": lab.image}
    environment["PATH"] += f":{BUILT}"
    machine = local.machine(shell(COMMANDS[language], tmp_path, environment).split()[-1])
    assert (machine.sizes(), machine.power_state(), list(machine.nics().values())) == ((2, 256), "STOPPED", ["default"])
