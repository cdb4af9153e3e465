"""`make setup` enables no service. The lab's /etc is its own, and its apt-get a stand-in."""

import os
from pathlib import Path

import pytest

from lab.checkout import ROOT
from support.shell import shell

LINKS = ("/etc/systemd/system/multi-user.target.wants/{}.service", "/etc/rc3.d/S01{}")


@pytest.mark.parametrize("code", [0, 100])
def test_a_new_packages_services_are_disabled_and_others_stay(lab, tmp_path, code):
    def enabling(name):
        links = (Path(link.format(name)) for link in LINKS)
        return "".join(f"mkdir -p {link.parent}; ln -s /dev/null {link}\n" for link in links)

    def links():
        return {path.name for link in LINKS for path in Path(link).parent.glob(f"*-{code}*")}

    (apt := tmp_path / "apt-get").write_text(
        f'#!/bin/sh\n{enabling(f"new-{code}")}[ "$SYSTEMD_OFFLINE" ] || touch {tmp_path}/started\nexit {code}\n'
    )
    apt.chmod(0o755)
    script = f"{enabling(f'old-{code}')}source scripts/common.sh; install_without_services lxc"
    shell(script, ROOT, os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}, code=code)
    assert links() == {f"old-{code}.service", f"S01old-{code}", f"K01new-{code}"}
    assert not (tmp_path / "started").exists()
