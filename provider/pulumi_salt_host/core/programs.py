"""Runs the host's programs. A onedir minion cannot import the system's Python modules, such as `python3-lxc`."""

import os
import signal
import subprocess
import tempfile
from pathlib import Path

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.protocol.errors import Code, HostError

_SHOWN_CHARACTERS = 1000


def run(*command: str | Path, task: Task | None = None, status: str = "") -> str:
    """With a task, it is ended when the task is. No shell sees the arguments."""
    # Files, since a container's monitor would keep a pipe open.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            cwd="/",
            env={**os.environ, "LC_ALL": "C", "PATH": os.environ.get("PATH", "") + ":/usr/sbin:/sbin"},
            umask=0o022,
            start_new_session=True,
        )
        try:
            if task:
                task.wait(status, lambda: process.poll() is not None, float("inf"), harmless=True)
        except HostError:
            os.killpg(process.pid, signal.SIGKILL)
            raise
        finally:
            process.wait()
        output.seek(0)
        errors.seek(0)
        said, complaint = (os.fsdecode(file.read()).strip() for file in (output, errors))
    if process.returncode:
        reason = (complaint or said)[-_SHOWN_CHARACTERS:] or f"exit status {process.returncode}"
        raise HostError(Code.FAILED, f"{command[0]} failed: {reason}")
    return said
