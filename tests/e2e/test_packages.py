"""Each way of installing runs the quickstart, in an empty folder and with nothing of the checkout on the PATH."""

import json
import shutil
import sys
import tarfile
from pathlib import Path

import pytest

from lab.checkout import ROOT, TOOLS
from pulumi_salt_host import __version__
from support.servers import web_server
from support.shell import shell
from support.stack import without_master

pytestmark = pytest.mark.full

PROVIDER = ROOT / f"dist/pulumi_salt_provider-{__version__}-py3-none-any.whl"
SDK = ROOT / f"dist/pulumi_salt-{__version__}-py3-none-any.whl"
ARCHIVE = ROOT / f"dist/pulumi-resource-salt-v{__version__}.tar.gz"


@pytest.fixture
def run(lab, tmp_path):
    path = f"{tmp_path}/env/bin:{Path(lab.pulumi['newest']).parent}:/usr/bin:/bin"
    environment = {name: value for name, value in without_master().items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    environment |= {"PATH": path, "PULUMI_HOME": f"{tmp_path}/home", "PULUMI_BACKEND_URL": tmp_path.as_uri()}
    environment |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(TOOLS / "wheelhouse")}
    for name in ("Pulumi.yaml", "__main__.py"):
        shutil.copy(ROOT / "examples/quickstart" / name, tmp_path)
    shell(f"{Path(sys.executable).resolve()} -m venv env", tmp_path)
    shell(f"pip install -q {SDK}; pulumi stack init test; pulumi config set image {lab.image}", tmp_path, environment)
    return lambda script, **options: shell(script, tmp_path, environment, **options)


def runs_the_quickstart(run, local):
    name = run("pulumi up --yes --skip-preview; pulumi stack output name").split()[-1]
    return local.machine(local.guests()[name]).run("hostname") == name


def test_the_wheel(run, local):
    assert run(f"pip install -q '{PROVIDER}[libvirt]'; pulumi-salt --version").strip() == __version__
    assert runs_the_quickstart(run, local)


def test_a_git_url(run, local):
    run(f"git clone -q -c safe.directory='*' {ROOT} clone")
    run('pip install -q "pulumi-salt-provider[libvirt] @ git+file://localhost$PWD/clone"')
    assert runs_the_quickstart(run, local)


def test_the_plugin_archive_which_takes_the_systems_libvirt_and_names_a_missing_extra(run, local, esxi, tmp_path):
    run(f"pulumi plugin install resource salt {__version__} --file {ARCHIVE}")
    assert runs_the_quickstart(run, local)
    with open(tmp_path / "__main__.py", "a") as program:
        program.write('salt.EsxiHost("esx1", host="esx1@local", ntp_servers=["ntp.example.com"])')
    assert "pulumi-salt-provider[esxi]" in run("pulumi preview || exit 1", code=1)
    run(f"home/plugins/resource-salt-v{__version__}/venv/bin/pip install -q pyvmomi")
    assert "+ 1 to create" in run("pulumi preview")


def test_a_fresh_runner_fetches_the_plugin_from_where_its_sdk_says(run):
    published = TOOLS / "published"
    run(f"pip install -q --force-reinstall --no-deps {published / SDK.name}")
    with web_server(published, port=8099) as server:
        assert "+ 3 to create" in run("unset PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION; pulumi preview")
    assert server.asked == [f"/pulumi-resource-salt-v{__version__}-linux-amd64.tar.gz"]


def test_the_checkout_in_the_project_file(run, local):
    run(f"echo 'plugins: {{providers: [{{name: salt, path: {ROOT}}}]}}' >>Pulumi.yaml")
    assert runs_the_quickstart(run, local)


def test_a_release_has_an_sdk_for_each_language_that_knows_where_the_plugin_is():
    for language in ("nodejs", "go", "dotnet", "java"):
        with tarfile.open(TOOLS / f"published/pulumi-salt-sdk-{language}-v{__version__}.tar.gz") as archive:
            texts = [archive.extractfile(member).read() for member in archive if member.isfile()]
        assert [any(text in each for each in texts) for text in (b"http://127.0.0.1:8099", b"VirtualMachine")] == [
            True
        ] * 2


def test_package_add_writes_the_sdk_and_leaves_the_checkouts_environment_alone(run, tmp_path):
    """It then fails at linking it, with the only Python language host that the lab can get."""
    run(f"git clone -q -c safe.directory='*' {ROOT} clone; python -m venv clone/venv")
    before = sorted(tmp_path.glob("clone/venv/**/*"))
    said = run("pulumi package add ./clone 2>&1 || true")
    assert (tmp_path / "sdks").exists(), said
    assert sorted(tmp_path.glob("clone/venv/**/*")) == before
    (written,) = tmp_path.glob("sdks/salt/*/pulumi-plugin.json")
    assert json.loads(written.read_text())["version"] == __version__
    assert "class VirtualMachine(" in written.with_name("virtual_machine.py").read_text()
