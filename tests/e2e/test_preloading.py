"""A minion's daemon holds the host package, so that its jobs need not import it."""

import psutil

from support.hypervisor import wait_until
from support.master import minion_process, on_host, salt


def test_a_job_runs_the_files_that_are_there_now_and_the_daemon_keeps_no_helper(lab):
    file = on_host(lab, "kvm2", "/var/cache/salt/minion/extmods/utils/pulumi_salt_host/protocol/wire.py")
    text, minion = file.read_text(), minion_process(lab, "kvm2")
    try:
        file.write_text(text.replace("PROTOCOL = 1", "PROTOCOL = 777"))
        assert salt("kvm2", "pulumi_host.read")["protocol"] == 777
    finally:
        file.write_text(text)
        salt("kvm2", "saltutil.refresh_grains")
    assert salt("kvm2", "pulumi_host.read")["protocol"] == 1

    def has_helper():
        try:
            return any("system_python_server" in " ".join(child.cmdline()) for child in minion.children(recursive=True))
        except psutil.NoSuchProcess:
            return True

    assert wait_until(lambda: not has_helper(), 20)
