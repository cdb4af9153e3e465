"""Runs a function in new namespaces, and ends all that it started when it returns."""

import os
import select
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable

from lab import cgroups, linux
from lab.errors import LabError

LAB_FAILED = 125


def spawn(main: Callable[[], int], hierarchies: list[cgroups.Hierarchy]) -> int:
    """Starts `main` in its own mount, UTS, IPC, PID, network and cgroup namespaces,
    , and returns the id of their init.

     That process exits with the result of `main`, or dies with the caller; the kernel then kills the rest.
     The caller's later children would land in the new PID namespace, so it must start no more.
    """
    caller = os.pidfd_open(os.getpid())

    def init() -> int:
        linux.die_with_parent()
        caller_died_already = select.select([caller], [], [], 0)[0]
        if caller_died_already:
            return LAB_FAILED
        _isolate(hierarchies)
        # `main` gets a process of its own, so that reaping orphans here never steals its children.
        exit_code = _reap_until(_fork(main))
        cgroups.thaw()
        return exit_code

    linux.unshare(linux.CLONE_NEWPID)
    return _fork(init)


def shell_exit_code(code: int) -> int:
    """Turns Python's negative code for a death by signal into the one that a shell reports."""
    return code if code >= 0 else 128 - code


def _isolate(hierarchies: list[cgroups.Hierarchy]) -> None:
    cgroups.enter(hierarchies)
    linux.unshare(linux.CLONE_NEWNS | linux.CLONE_NEWUTS | linux.CLONE_NEWIPC)
    linux.mount("none", "/", flags=linux.MS_REC | linux.MS_PRIVATE)
    linux.mount("proc", "/proc", "proc")
    linux.unshare(linux.CLONE_NEWNET)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # A new sysfs shows this network's devices, and has none of the machine's cgroups under it.
    linux.unmount("/sys")
    linux.mount("sysfs", "/sys", "sysfs")
    cgroups.mount(hierarchies)


def _fork(main: Callable[[], int]) -> int:
    if pid := os.fork():
        return pid
    code = LAB_FAILED
    try:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        code = main()
    except LabError as error:
        print(f"lab: {error}", file=sys.stderr)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(code)


def _reap_until(child: int) -> int:
    while True:
        pid, status = os.wait()
        if pid == child:
            return shell_exit_code(os.waitstatus_to_exitcode(status))
