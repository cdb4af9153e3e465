"""Testing and applying a State on a minion, which keeps a note of each that has been applied to it."""

import random
import time
import uuid
from contextlib import ExitStack
from fnmatch import fnmatchcase
from typing import cast

from pulumi_salt_host.core.context import MinionContext, machine_threads
from pulumi_salt_host.core.notes import FileNotes, Note, new_note
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.plan.states import covers
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.operations import APPLY, reads, untimed, writes
from pulumi_salt_host.protocol.states import Applied, PendingPillar, StateRun, StateSpec
from pulumi_salt_host.salt.states.runs import Run, wait_for_other_runs
from pulumi_salt_host.salt.states.worker import Work

# Each takes about 100 MiB.
_MOST_WORKERS = 4
# What decides which code runs.
_RENDERED = ("sls", "saltenv", "pillar")


def _notes(context: MinionContext) -> FileNotes:
    return FileNotes(context.state_folder / "objects" / "salt" / "State")


def _spec_of(note: Note) -> StateSpec:
    return cast(StateSpec, {**note["properties"], "secretPaths": note["secretPaths"]})


def _is_open_to_readers(spec: StateSpec, note: Note | None, context: MinionContext) -> bool:
    """Test mode renders templates and runs each `unless`, so whoever chooses the files or the pillar runs code."""
    if note and all(spec.get(name) == note["properties"].get(name) for name in _RENDERED):
        return True
    patterns = context.settings.get("preview_sls") or []
    if not isinstance(patterns, list):
        raise HostError(Code.INVALID, "pulumi:preview_sls must be a list of globs, such as ['web.*']")
    # Salt takes a name for a glob, or for several with commas.
    are_plain = not any({*name} & {*"*?[,"} for name in spec.get("sls", []))
    are_listed = all(any(fnmatchcase(name, str(glob)) for glob in patterns) for name in spec.get("sls", []))
    return "sls" in spec and are_plain and are_listed and not (spec.get("pillar") or "saltenv" in spec)


@reads
@untimed
def test_states(
    context: MinionContext, task: Task, specs: dict[str, StateSpec | None], pending: list[PendingPillar]
) -> dict[str, StateRun]:
    """By the id of each State. One without a spec is tested as it was last applied, and is left out if it never was."""
    notes = {state_id: _notes(context).load(state_id) for state_id in specs}
    if not task.may_write and (
        pending
        or not all(_is_open_to_readers(spec, notes[each], context) for each, spec in specs.items() if spec is not None)
    ):
        raise HostError(Code.FORBIDDEN, f"testing new states or new pillar runs code, and so needs {APPLY}")
    due = {each: _spec_of(note) for each, note in notes.items() if note}
    due |= {each: spec for each, spec in specs.items() if spec is not None}
    most = min(machine_threads(), _MOST_WORKERS)
    count = min(len(due), most)
    shares = {Run(context, task, uuid.uuid4().hex): list(due)[first::count] for first in range(count)}
    with ExitStack() as stack:
        # Across all jobs. They are taken in order, so no two jobs wait for each other.
        for slot in sorted(random.sample(range(most), count)):
            stack.enter_context(task.lock(f"state-test-{slot}", "waiting for other tests of states"))
        wait_for_other_runs(context, task)
        for run, share in shares.items():
            stack.callback(run.forget)
            run.start({"specs": [due[each] for each in share], "pending": pending, "applies": False})
        found = {
            each: r["tested"] for run, share in shares.items() for each, r in zip(share, run.results(), strict=True)
        }
    revisions = {each: note["details"]["revision"] for each, note in notes.items() if note}
    return {each: {**tested, "revision": revisions.get(each, "")} for each, tested in found.items()}


def _once(context: MinionContext, task: Task, work: Work) -> Applied:
    """A copy of the request, as after a restart of the minion, follows the run that has begun."""
    run = Run(context, task, task.id)
    while True:
        if run.has_begun:
            (applied,) = run.results()
        else:
            with task.lock("states", "waiting for another state run"):
                wait_for_other_runs(context, task)
                task.report("starting a state run")
                run.start(work)
                (applied,) = run.results()
        if not applied.get("run", {}).get("isBlocked"):
            return applied
        run.forget()
        time.sleep(random.random())


def _has_succeeded(applied: Applied) -> bool:
    return "run" in applied and not ("errors" in applied["run"] or applied["run"]["failed"])


@writes
def apply_states(
    context: MinionContext,
    task: Task,
    state_id: str,
    owner: str,
    revision: str,
    spec: StateSpec,
    named: list[str] | None,
    limit: str,
) -> Applied:
    """It tests them first, and applies none if any would change that is not `named`, or is above `limit`."""
    note = _notes(context).load(state_id) or new_note(state_id)
    applied = _once(context, task, {"specs": [spec], "tests": True, "applies": True, "named": named, "limit": limit})
    if "run" in applied:
        note["properties"] = {name: value for name, value in spec.items() if name != "secretPaths"}
        note.update({"owner": owner, "secretPaths": spec.get("secretPaths", [])})
        note["details"] = {"revision": revision if _has_succeeded(applied) else ""}
        _notes(context).save(note)
    return applied


def _heir(context: MinionContext, note: Note) -> str | None:
    """After `--replace` or a rename, the engine deletes the old State when it has made the new one."""
    for other in (other for other in _notes(context).all().values() if other["id"] != note["id"]):
        if other["owner"] == note["owner"] or covers(_spec_of(other), _spec_of(note)):
            return other["owner"]
    return None


@writes
def forget_states(
    context: MinionContext,
    task: Task,
    state_id: str,
    last: StateSpec | None,
    named: list[str] | None,
    limit: str | None,
) -> Applied:
    """`last` is applied first, unless the State never was. With a `limit` it is tested as in `apply_states`."""
    applied: Applied = {}
    if last and (note := _notes(context).load(state_id)):
        if heir := _heir(context, note):
            _notes(context).forget(state_id)
            return {"heir": heir}
        work: Work = {"specs": [last], "tests": bool(limit), "applies": True, "named": named, "limit": limit or "LIVE"}
        applied = _once(context, task, work)
    if not applied or _has_succeeded(applied):
        _notes(context).forget(state_id)
    return applied


@writes
def export_states(context: MinionContext, task: Task, state_id: str) -> tuple[StateSpec, str]:
    """With its revision. It changes nothing, but tells the pillar."""
    if not (note := _notes(context).load(state_id)):
        raise HostError(Code.ABSENT, "that State has not been applied to this minion")
    return _spec_of(note), note["details"]["revision"]


@writes
@untimed
def refresh_pillar(context: MinionContext, task: Task) -> None:
    context.salt["saltutil.refresh_pillar"](wait=True)
