"""Gives the minion that runs this a new config, which it reads only when it starts."""

import os
import subprocess
import tempfile
from pathlib import Path

from pulumi_salt_host.core.context import MinionContext
from pulumi_salt_host.core.files import write_file
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.guests.enrolment import CONFIG, SETTINGS_FILES, START_SCRIPT
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.operations import reads, writes

# A key of the config, by which a minion tells that it has read this version of it.
_REVISION = "pulumi_revision"
# It is not given as an argument, where the search for the minion's processes would find it.
_RESTART = """\
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
# For the job's answer to leave.
sleep 2
if systemctl is-active --quiet salt-minion; then exec systemctl restart --no-block salt-minion; fi
if rc-service salt-minion status; then exec rc-service salt-minion restart; fi
kill "$1"
for second in $(seq 60); do grep -qs 'salt-minio[n]' /proc/[0-9]*/cmdline || break; sleep 1; done
exec sh "$2"
"""


@writes
def restart_minion(context: MinionContext, task: Task, files: dict[str, str], revision: int) -> None:
    if b"salt-minion" in Path("/proc/1/cmdline").read_bytes():
        raise HostError(
            Code.REFUSED, "the minion is the guest's first process (PID 1), and cannot restart alone; restart the guest"
        )
    pid = int(Path(context.opts["pidfile"]).read_text())
    is_running = context.salt["saltutil.is_running"]
    task.wait("waiting for its states to end", lambda: not is_running("state.*"), float("inf"), harmless=True)
    for name in SETTINGS_FILES:
        last_line = f"{_REVISION}: {int(revision)}\n" if name == CONFIG else ""
        write_file(Path("/etc", name), (files[name] + last_line).encode())
    command = ["/bin/sh", "-s", str(pid), f"/etc/{START_SCRIPT}"]
    with tempfile.TemporaryFile() as script, open(os.devnull, "wb") as nowhere:
        script.write(_RESTART.encode())
        script.seek(0)
        subprocess.Popen(command, stdin=script, stdout=nowhere, stderr=nowhere, cwd="/", env={}, start_new_session=True)


@reads
def has_revision(context: MinionContext, task: Task, revision: int) -> bool:
    return context.opts.get(_REVISION) == revision
