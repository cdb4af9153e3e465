"""Brings a host's settings to the wanted ones: plans on what is live, writes, and reads back."""

from collections.abc import Sequence
from dataclasses import replace

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.esxi.driver import EsxiDriver
from pulumi_salt_host.drivers.esxi.host import access, differences, maintenance, network, services
from pulumi_salt_host.drivers.esxi.host.differences import Paths, dotted
from pulumi_salt_host.drivers.esxi.host.journal import Journal
from pulumi_salt_host.drivers.esxi.host.managers import Managers
from pulumi_salt_host.drivers.esxi.host.messages import (
    HostIntent,
    HostPlan,
    HostStep,
    HostView,
    HostWrite,
    Memory,
    Settings,
)
from pulumi_salt_host.drivers.esxi.host.preconditions import survey
from pulumi_salt_host.drivers.esxi.host.reading import read_view
from pulumi_salt_host.drivers.esxi.host.rules import Judge, needs_maintenance
from pulumi_salt_host.drivers.esxi.host.sections import SECTIONS
from pulumi_salt_host.plan.rules import Impact
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.merging import at
from pulumi_salt_host.protocol.messages import as_failure

_SECRETS = ("licenseKey", "rootPassword")


def _refuse(judge: Judge) -> None:
    if refusals := judge.refusals():
        raise HostError(Code.REFUSED, "\n".join(f"{name}: {reason}." for name, reason in refusals))


class Convergence:
    def __init__(self, driver: EsxiDriver, task: Task, hardware_id: str, owner: str) -> None:
        self._driver = driver
        self._session = driver.session
        self._managers = Managers(driver.session)
        self._task = task
        self._id = hardware_id
        self._journal = Journal(driver.context.state_folder, hardware_id, owner)
        self._has_password = False

    def plan(self, intent: HostIntent) -> HostPlan:
        view, wanted, memory = self._look(intent)
        judge = self._judge(view, wanted, memory, intent["held"])
        # The state has them, and a plan has no need of them.
        steps: list[HostStep] = [
            {**step, "before": None, "after": True} if step["path"][0] in _SECRETS else step for step in judge.weighed()
        ]
        plan: HostPlan = {
            "id": self._id,
            "steps": steps,
            "refusals": judge.refusals(),
            "unfinished": view["unfinished"],
        }
        if self._session.uuid != self._session.hardware_uuid:
            plan["sharedId"] = self._session.hardware_uuid.lower()
        return plan

    def apply(self, intent: HostIntent, ceiling: Impact) -> HostWrite:
        view, wanted, memory = self._look(intent)
        judge = self._judge(view, wanted, memory, intent["held"])
        _refuse(judge)
        for step in judge.weighed():
            if Impact[step["impact"]] > ceiling:
                raise HostError(
                    Code.ABOVE_CEILING,
                    f"{dotted(step['path'])} would now be {step['impact']}, since {step['reason']}. "
                    "Nothing was changed; refresh, and preview again",
                )
        memory = differences.remembered(memory, judge.live, wanted)
        if judge.steps:
            self._journal.keep(memory, intent["memory"], wanted, judge.steps)
        failure = self._attempt(wanted, judge.steps, list(SECTIONS))
        try:
            view = self._read(intent["wanted"])
            failure = failure or self._unmet(view, wanted, memory, intent["held"])
            owed = intent["memory"]["made"] if failure else []
            memory["made"] = [path for path in memory["made"] if at(view["settings"], path) or path in owed]
        except Exception as error:
            failure = failure or self._explained(error, wanted)
        return {
            "view": view,
            "memory": memory,
            "hasPassword": self._has_password,
            "failure": as_failure(failure) if failure else None,
        }

    def restore(self, memory: Memory) -> None:
        memory = self._journal.recall(memory, {})
        view = self._read(memory["baseline"])
        wanted = differences.normalized(differences.restoration(memory, view["settings"]), view["optionTypes"])
        # We never changed those, though their services may have.
        wanted = differences.without(wanted, services.system_owned(self._managers))
        judge = self._judge(view, wanted, memory, ())
        _refuse(replace(judge, is_restoring=True))
        # The old licence may be the free one, so it comes last.
        failure = self._attempt(wanted, judge.steps, sorted(SECTIONS, key=lambda name: name == "licenseKey"))
        # DHCP may give other values by now.
        expected = wanted | ({"dns": {"dhcp": True}} if at(wanted, ("dns", "dhcp")) else {})
        if failure := failure or self._unmet(self._read(expected), expected, memory, ()):
            raise failure
        self._journal.close()

    def release(self) -> None:
        if self._journal.owes_exit:
            maintenance.leave(self._session, self._task, self._journal)
        self._journal.close()

    def _read(self, declared: Settings) -> HostView:
        return read_view(self._managers, self._id, declared, self._journal.is_open)

    def _look(self, intent: HostIntent) -> tuple[HostView, Settings, Memory]:
        view = self._read(intent["wanted"])
        wanted = differences.effective(intent["wanted"], intent["held"], view["optionTypes"])
        login = self._session.access
        # The login has just proved it, and a host may refuse a password that it has had before.
        if login.username == "root" and {login.password, login.next_password} - {None} == {wanted.get("rootPassword")}:
            del wanted["rootPassword"]
            self._has_password = True
        return view, wanted, self._journal.recall(intent["memory"], wanted)

    def _judge(self, view: HostView, wanted: Settings, memory: Memory, held: Paths) -> Judge:
        # Maintenance mode that we still have to leave is not the host's own state.
        live = view["settings"] | ({"maintenanceMode": False} if self._journal.owes_exit else {})
        steps = differences.differences(live, wanted, memory["made"], held)
        return Judge(live, wanted, steps, survey(self._managers, view, wanted, steps), held)

    def _attempt(self, wanted: Settings, steps: Sequence[HostStep], order: Sequence[str]) -> HostError | None:
        """The first failure. Maintenance mode is left after one too."""
        failure, to_stay = None, wanted.get("maintenanceMode")
        try:
            # Under the free licence nothing else can be written.
            if order[0] == "licenseKey":
                self._write("licenseKey", wanted)
            if to_stay or any(map(needs_maintenance, steps)):
                maintenance.enter(self._session, self._task, self._journal, bool(to_stay))
            self._write_all(wanted, steps, [name for name in order if name != "licenseKey"])
        except Exception as error:
            failure = self._explained(error, wanted)
        try:
            if self._journal.owes_exit or (to_stay is False and not failure):
                maintenance.leave(self._session, self._task, self._journal)
            if order[-1] == "licenseKey" and not failure:
                self._write("licenseKey", wanted)
        except Exception as error:
            failure = failure or self._explained(error, wanted)
        return failure

    def _write_all(self, wanted: Settings, steps: Sequence[HostStep], order: Sequence[str]) -> None:
        system = self._managers["networkSystem"]
        removed = [step["path"] for step in steps if step["after"] is None]
        switches = [key for name, key in removed if name == "virtualSwitches"]
        for group in (key for name, key in removed if name == "portGroups"):
            system.RemovePortGroup(pgName=group)
        # Another switch may want its uplinks, and its port groups can move only once that one is there.
        for switch in switches:
            network.free_uplinks(self._managers, switch)
        for name in order if steps else ():
            self._write(name, wanted)
        for switch in switches:
            system.RemoveVirtualSwitch(vswitchName=switch)
        if "rootPassword" in wanted:
            self._task.report("setting rootPassword")
            access.write_root_password(self._managers, wanted["rootPassword"])
            self._has_password = True

    def _write(self, name: str, wanted: Settings) -> None:
        """From a fresh read, since an earlier write may have changed this property too."""
        if name not in wanted:
            return
        live = SECTIONS[name].read(self._managers, wanted[name])
        if steps := differences.differences({name: live}, {name: wanted[name]}):
            self._task.report(f"setting {name}")
            self._task.checkpoint()
            changes = differences.nested({tuple(step["path"]): step["after"] for step in steps})
            # Any write to dns that does not ask for DHCP turns it off.
            if name == "dns":
                changes[name] = wanted[name]
            try:
                SECTIONS[name].write(self._managers, changes[name], live)
            except Exception as error:
                failure = self._explained(error, wanted)
                raise HostError(failure.code, f"{name}: {failure.message}") from None

    def _unmet(self, view: HostView, wanted: Settings, memory: Memory, held: Paths) -> HostError | None:
        readable = {name: value for name, value in wanted.items() if name != "rootPassword"}
        if left := differences.differences(view["settings"], readable, memory["made"], held):
            names = ", ".join(dotted(step["path"]) for step in left)
            return HostError(Code.FAILED, f"{names}: the host accepted the change, but still reports another value")
        return None

    def _explained(self, error: Exception, wanted: Settings) -> HostError:
        known = error if isinstance(error, HostError) else self._driver.explain(error)
        failure = known or HostError(Code.FAILED, repr(error))
        message = failure.message
        for name in wanted.keys() & _SECRETS:
            message = message.replace(wanted[name], "[secret]")
        return HostError(failure.code, message)
