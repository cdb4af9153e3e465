"""vSphere's faults, as our errors."""

import http.client

from pyVmomi import vim, vmodl

from pulumi_salt_host.protocol.errors import Code, HostError

FREE_LICENCE = "the host has the free licence, whose API is read-only; give the host a paid licence"
DISCONNECT = "disconnect the host from vCenter"


def explain(error: Exception) -> HostError | None:
    if isinstance(error, HostError):
        return error
    if isinstance(error, vim.fault.RestrictedVersion):
        return HostError(Code.REFUSED, FREE_LICENCE)
    if isinstance(error, vim.fault.HostAccessRestrictedToManagementServer):
        return HostError(Code.REFUSED, f"ESXi leaves that to the vCenter at {error.managementServer}; {DISCONNECT}")
    if isinstance(error, vim.fault.NoPermission):
        right = getattr(error, "privilegeId", None) or "that this needs"
        return HostError(Code.FORBIDDEN, f"ESXi: the user lacks the privilege {right}; give it a role that has it")
    if isinstance(error, vmodl.MethodFault):
        details = [str(part.message) for part in getattr(error, "faultMessage", None) or [] if part.message]
        said = " ".join([getattr(error, "msg", None) or "", *details]).strip()
        return HostError(Code.FAILED, f"ESXi: {type(error).__name__.rpartition('.')[2]}{f': {said}' if said else ''}")
    if isinstance(error, ConnectionError | TimeoutError | http.client.HTTPException):
        return HostError(Code.UNREACHABLE, f"ESXi does not answer ({error!r}); check that the minion reaches it")
    return HostError(Code.FAILED, str(error)) if isinstance(error, OSError) else None
