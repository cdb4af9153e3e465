"""What a failure of the real OpenStack client becomes."""

import socket

import keystoneauth1.exceptions
import keystoneauth1.session
import pytest

from pulumi_salt_host.drivers.nova.cloud import explain
from pulumi_salt_host.protocol.errors import Code


def test_a_lost_connection_is_told_with_its_address_but_not_the_name_that_was_searched_for():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{deaf.getsockname()[1]}/servers/detail"
        with pytest.raises(keystoneauth1.exceptions.ConnectionError, match="payroll") as failure:
            keystoneauth1.session.Session().get(address, params={"name": "payroll.+db"}, authenticated=False)
    error = explain(failure.value)
    assert error.code == Code.UNREACHABLE
    assert address in str(error)
    assert "payroll" not in str(error)
