"""Requests as they are on the wire, for tests that send what the provider would not."""

from pulumi_salt_host.protocol.operations import APPLY, READ
from pulumi_salt_provider.transport.caller import new_item


def read(dispatcher, target, operation, /, driver=None, **arguments):
    return dispatcher.call(target, READ, new_item(operation, arguments, driver))


def write(dispatcher, target, operation, /, driver=None, **arguments):
    return dispatcher.call(target, APPLY, new_item(operation, arguments, driver))
