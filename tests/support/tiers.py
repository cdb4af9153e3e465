"""Shares the cases of a table between `make test`, `make test-full` and `make soak`."""

import pytest


def tiered(cases, quick=(), full=()):
    """Parameters for pytest. A case that is in neither list is left to the soak."""
    cases = list(cases)
    assert all(case in cases for case in (*quick, *full))

    def parameter(case):
        marks = () if case in quick else pytest.mark.full if case in full else pytest.mark.soak
        return pytest.param(*(case if isinstance(case, tuple) else [case]), marks=marks)

    return list(map(parameter, cases))
