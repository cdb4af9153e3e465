"""The rows of `pulumi-salt summary` that tests/e2e/test_ci.py does not get from a real preview."""

import pytest

from pulumi_salt_provider.cli.summary import rows_of

URN = "urn:pulumi:a::b::salt:index:VirtualMachine::web"


@pytest.mark.parametrize(
    ("steps", "impacts"),
    [
        ([{"op": "same"}], []),
        ([{"op": "delete", "oldState": {"retainOnDelete": True}}], ["FORGET"]),
        ([{"op": "create-replacement"}, {"op": "replace"}, {"op": "delete-replaced"}], ["REPLACE"]),
        ([{"op": "delete-replaced"}], ["DELETE"]),
        ([{"op": "import"}], ["IMPORT"]),
        ([{"op": "update", "diffReasons": ["a"]}], ["UPDATE"]),
        ([{"op": "refresh", "oldState": {"inputs": {"a": 1}}}, {"op": "same", "oldState": {"inputs": {}}}], ["DRIFT"]),
        ([{"op": "refresh", "oldState": {"inputs": {"__a": 1}}}, {"op": "same", "oldState": {"inputs": {}}}], []),
    ],
)
def test_steps_that_the_provider_says_nothing_about(steps, impacts):
    assert [row.impact for row in rows_of({"steps": [{"urn": URN} | step for step in steps]})] == impacts
