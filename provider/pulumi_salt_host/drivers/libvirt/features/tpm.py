"""A machine's TPM. swtpm keeps its state in a folder of libvirt's, which is named by the machine's id."""

import base64
import hashlib
import os
import pwd
import shutil
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from pulumi_salt_host.drivers.libvirt.definition import Definition
from pulumi_salt_host.drivers.libvirt.domain import Domain
from pulumi_salt_host.drivers.libvirt.features.base import Feature
from pulumi_salt_host.drivers.libvirt.markup import drop, element
from pulumi_salt_host.drivers.libvirt.snapshots import Snapshots, refuse_if_held
from pulumi_salt_host.drivers.libvirt.view import Reading
from pulumi_salt_host.plan.changes import Change, Kind
from pulumi_salt_host.plan.planner import Plan
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import Intent

_STATES = Path("/var/lib/libvirt/swtpm")
_MODELS = {"x86_64": "tpm-crb", "aarch64": "tpm-tis"}


class _Described(TypedDict, total=False):
    arch: str
    # Of a stopped machine, since QEMU carries a running one's: in base64, by their paths in the state's folder.
    files: dict[str, str]
    owner: str


def _add(config: Definition) -> None:
    backend = element("backend", type="emulator", version="2.0")
    config.devices.append(element("tpm", backend, model=_MODELS.get(config.arch)))


def _refusal(reason: str) -> HostError:
    return HostError(Code.REFUSED, f"host: the VM cannot be migrated, since {reason}")


class Tpm(Feature):
    applies = (Kind.TPM_ADD, Kind.TPM_REMOVE, "tpm")

    @staticmethod
    def read(reading: Reading) -> None:
        now, later = (each.devices.find("tpm") is not None for each in (reading.live, reading.config))
        if now:
            reading.properties["tpm"] = True
        if now != later:
            reading.facts["pending"].append("tpm")

    def validate(self, intent: Intent) -> None:
        if intent["wanted"].get("tpm"):
            self._require_swtpm(self.hypervisor.arch_of(intent["wanted"]))

    def define(self, config: Definition, intent: Intent) -> None:
        if intent["wanted"].get("tpm"):
            _add(config)

    def check(self, domain: Domain, plan: Plan, intent: Intent) -> None:
        if plan.changes(Kind.TPM_ADD):
            self._require_swtpm(domain.config().arch)
        if plan.changes(Kind.TPM_REMOVE):
            refuse_if_held("tpm", "removing the TPM", Snapshots(domain, self.hypervisor.storage).holding())

    def apply(self, domain: Domain, change: Change, intent: Intent) -> None:
        running = domain.live().devices.findall("tpm")
        with domain.editing() as config:
            drop(config.devices, "tpm")
            if change.kind is Kind.TPM_ADD:
                _add(config)
            elif change.kind is Kind.PENDING:
                config.devices.extend(running)
        if change.kind is Kind.TPM_REMOVE:
            self.delete()

    def delete(self) -> None:
        if not self._is_shared():
            shutil.rmtree(self._folder, ignore_errors=True)

    def describe_move(self, domain: Domain, is_preview: bool) -> _Described | None:
        tpms = [tpm for each in (domain.live(), domain.config()) for tpm in each.devices.findall("tpm")]
        if not tpms:
            return None
        if any(tpm.find("backend[@type='emulator']") is None for tpm in tpms):
            raise _refusal("its TPM belongs to its host; remove the TPM first")
        described: _Described = {"arch": domain.config().arch}
        if not domain.is_active():
            is_elsewhere = any(part.tag in ("encryption", "source") for tpm in tpms for part in tpm.iter())
            if is_elsewhere or os.geteuid() != 0 or "/session" in self.hypervisor.uri:
                raise _refusal("the state of its TPM is out of the provider's reach; start the VM first")
        if is_preview:
            return described
        self.record["move"].update({"probes": [*self.record["move"]["probes"], self._probe]})
        self.volumes.save()
        try:
            Path(self._probe).touch(0o600)
        except OSError as error:
            if not isinstance(error, FileNotFoundError):
                raise _refusal(
                    f"the provider cannot tell whether both hosts have {_STATES} ({error.strerror}); fix that error"
                ) from None
        if not domain.is_active() and (files := self._files()):
            described.update({"files": files, "owner": next(self._folder.glob("*")).owner()})
            self.record["move"]["tpmDigest"] = self._digest()
        return described

    def check_arrival(self, described: _Described) -> None:
        self._require_swtpm(described["arch"])

    def receive(self, described: _Described) -> dict[str, str]:
        self.record["move"]["sharesTpm"] = os.path.exists(self._probe)
        self.volumes.save()
        # What an earlier stay has left is older.
        self.delete()
        for name, content in {} if self._is_shared() else described.get("files", {}).items():
            self._write(name, base64.b64decode(content), described["owner"])
        return {}

    def check_sending(self, domain: Domain) -> None:
        if not domain.is_active() and self.record["move"].get("tpmDigest") != (
            self._digest() if self._files() else None
        ):
            raise HostError(Code.CONFLICT, "the VM's TPM was used just now; run this again")

    @property
    def _folder(self) -> Path:
        return _STATES / self.record["id"]

    @property
    def _probe(self) -> str:
        return f"{_STATES}/.pulumi-salt-probe-{self.record['move']['token']}"

    def _is_shared(self) -> bool:
        """With the other host of a move, which may be the one that has the machine. In doubt it is."""
        return "move" in self.record and self.record["move"].get("sharesTpm", True)

    def _require_swtpm(self, arch: str) -> None:
        if (
            self.hypervisor.capabilities_of(arch).find("devices/tpm/enum[@name='backendModel'][value='emulator']")
            is None
        ):
            raise HostError(
                Code.INVALID, "tpm: the host cannot emulate a TPM; install its packages swtpm and swtpm-tools"
            )

    def _files(self) -> dict[str, str]:
        paths = sorted(path for path in self._folder.glob("*/*") if path.is_file() and path.name != ".lock")
        return {str(path.relative_to(self._folder)): base64.b64encode(path.read_bytes()).decode() for path in paths}

    def _digest(self) -> str:
        return hashlib.sha256(str(self._files()).encode()).hexdigest()

    def _write(self, name: str, content: bytes, owner: str) -> None:
        path = self._folder / name
        if path.resolve().parent.parent != self._folder.resolve():
            raise HostError(Code.INVALID, "handover: a file of its TPM is outside its folder")
        for folder, mode in ((_STATES, 0o711), (self._folder, 0o711), (path.parent, 0o700)):
            if not folder.exists():
                folder.mkdir()
                folder.chmod(mode)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        # On a host without that user, libvirt gives them to its own at the start.
        with suppress(KeyError):
            user = pwd.getpwnam(owner)
            for each in (path, path.parent):
                os.chown(each, user.pw_uid, user.pw_gid)
