"""A program in each language creates a machine, and the reference's examples compile. See scripts/build-languages."""

import re
import shutil

import pytest
import yaml

from lab.checkout import ROOT, TOOLS
from pulumi_salt_host import __version__
from pulumi_salt_provider.models.registry import FUNCTIONS, RESOURCES
from support.manual import MANUAL, blocks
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


def write_examples(language, name_file):
    """As the reference's pages show them. Returns their number."""
    programs = {page.stem: blocks(page.read_text(), language) for page in MANUAL.glob("reference/*.md")}
    for name, (program,) in ((name, found) for name, found in programs.items() if found):
        (file := name_file(name.replace("-", "_"))).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(program)
    return sum(map(len, programs.values()))


@pytest.mark.full
@pytest.mark.parametrize(
    ("language", "file", "check"),
    [
        ("python", "example_{}.py", f"MYPYPATH={ROOT}/sdk/python mypy --follow-imports=silent example_*.py"),
        ("typescript", "{}.ts", f"{BUILT}/node node_modules/typescript/bin/tsc --noEmit"),
        ("go", "{}/main.go", f"GOPROXY=off PATH={TOOLS}/go/bin:$PATH go vet ./..."),
    ],
    ids=["python", "typescript", "go"],
)
def test_the_references_examples_have_the_right_types(tmp_path, language, file, check):
    (folder := tmp_path / language).mkdir()
    (tmp_path / "sdk").symlink_to(BUILT / "sdk")
    for built in (BUILT / language).glob("*") if language != "python" else ():
        if built.name in ("node_modules", "tsconfig.json"):
            (folder / built.name).symlink_to(built)
        elif built.name in ("go.mod", "go.sum"):
            shutil.copy(built, folder)
    assert write_examples(language, lambda name: folder / file.format(name)) == 1 + len(RESOURCES) + len(FUNCTIONS)
    shell(check, folder)


@pytest.mark.full
def test_the_yaml_host_finds_no_mistake_in_the_references_examples(lab, tmp_path):
    """It tells all mistakes of a program before it runs any of it, so one that is planted keeps it from running."""
    environment = without_master()
    environment["PATH"] += f":{BUILT}"
    assert write_examples("yaml", lambda name: tmp_path / f"{name}.example") == 1 + len(RESOURCES) + len(FUNCTIONS)
    project = {"name": "examples", "runtime": "yaml"}
    (tmp_path / "Pulumi.yaml").write_text(yaml.safe_dump(project))
    shell("pulumi stack init test", tmp_path, environment)
    for file in tmp_path.glob("*.example"):
        program = project | yaml.safe_load(file.read_text())
        for name, setting in program.get("config", {}).items():
            shell(
                f"pulumi config set {'--secret' if setting.get('secret') else ''} {name} given", tmp_path, environment
            )
        program.setdefault("resources", {})["planted"] = {"type": "salt:Pillar", "properties": {"data": {}, "typo": 1}}
        (tmp_path / "Pulumi.yaml").write_text(yaml.safe_dump(program))
        said = shell("! pulumi preview 2>&1", tmp_path, environment)
        mistakes = set(re.findall(r"(?:Error|Warning)\S*: (.*)", said))
        assert mistakes == {"Property typo does not exist on 'salt:index:Pillar'"}, f"{file.stem}: {said}"


@pytest.mark.full
def test_the_java_sdk_of_a_release_compiles(tmp_path):
    shell(f"tar -xf {TOOLS}/published/pulumi-salt-sdk-java-v{__version__}.tar.gz", tmp_path)
    sources = "$(find java -name '*.java')"
    shell(f"{BUILT}/javac -encoding UTF-8 -proc:none -cp '{BUILT}/java/libraries/*' -d classes {sources}", tmp_path)
    assert (tmp_path / "classes/com/pulumi/salt/VirtualMachine.class").exists()
