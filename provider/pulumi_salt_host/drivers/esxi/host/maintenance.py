"""Maintenance mode, for as long as a change needs it or the program asks for it."""

from pyVmomi import vim

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.esxi.host.journal import Journal
from pulumi_salt_host.drivers.esxi.host.reading import is_in_maintenance
from pulumi_salt_host.drivers.esxi.session import Session

# A host waits for its virtual machines to stop, and one may have started since the plan.
_SECONDS = 300


def enter(session: Session, task: Task, journal: Journal, to_stay: bool) -> None:
    if not is_in_maintenance(session):
        task.report("entering maintenance mode")
        journal.note_maintenance(owes_exit=not to_stay)
        keep_data = vim.vsan.host.DecommissionMode(objectAction="ensureObjectAccessibility")
        spec = vim.host.MaintenanceSpec(vsanMode=keep_data)
        session.finish(session.host.EnterMaintenanceMode_Task(timeout=_SECONDS, maintenanceSpec=spec))
    if to_stay:
        journal.note_maintenance(owes_exit=False)


def leave(session: Session, task: Task, journal: Journal) -> None:
    if is_in_maintenance(session):
        task.report("leaving maintenance mode")
        session.finish(session.host.ExitMaintenanceMode_Task(timeout=_SECONDS))
    journal.note_maintenance(owes_exit=False)
