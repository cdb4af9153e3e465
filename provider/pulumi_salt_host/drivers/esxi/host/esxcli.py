"""Runs esxcli commands through the API, for settings that have no other way in. pyVmomi lacks these types."""

from typing import Any
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from pulumi_salt_host.drivers.esxi.session import Session
from pulumi_salt_host.protocol.errors import Code, HostError


def _element(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"


def _call(session: Session, method: str, kind: str, target: str, arguments: str = "") -> ElementTree.Element:
    body = f'<{method} xmlns="urn:vim25"><_this type="{kind}">{escape(target)}</_this>{arguments}</{method}>'
    return ElementTree.fromstring(session.soap(body))


def esxcli(session: Session, command: str, **arguments: Any) -> dict[str, str]:
    """The fields of its answer."""
    words = command.split()
    executer = _call(session, "RetrieveManagedMethodExecuter", "HostSystem", session.host._moId)
    request = [
        _element("moid", "-".join(["ha-cli-handler", *words[:-1]])),
        _element("version", "urn:vim25/5.0"),
        _element("method", ".".join(["vim.EsxCLI", *words])),
    ]
    for name, value in arguments.items():
        # Each value is an XML document of its own, carried as text.
        document = _element(name, str(value).lower() if isinstance(value, bool) else str(value))
        request.append(f"<argument>{_element('name', name)}{_element('val', document)}</argument>")
    target = executer.findtext(".//{*}returnval", "")
    answer = _call(session, "ExecuteSoap", "ReflectManagedMethodExecuter", target, "".join(request))
    if (fault := answer.findtext(".//{*}faultMsg")) is not None:
        raise HostError(Code.FAILED, f"esxcli {command} failed: {fault}")
    response = answer.findtext(".//{*}response")
    return {part.tag.rpartition("}")[2]: part.text or "" for part in ElementTree.fromstring(response or "<obj/>")}
