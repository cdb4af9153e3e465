"""Our short cuts through the engine's values, against protobuf's own conversions."""

import random

import pytest
from google.protobuf import json_format, struct_pb2

from pulumi_salt_host.plan.unknowns import UNKNOWN, has_unknown
from pulumi_salt_provider.framework.packing import is_packed, packed, unpacked
from pulumi_salt_provider.framework.resource import FACTS
from pulumi_salt_provider.framework.values import Values
from pulumi_salt_provider.rpc.wire import decode, encode, from_marked

SCALARS = ("", "text", "\0 \u2603", 0, 7, -1.5, 2**40, True, False, None)


def random_tree(rng, leaves, depth=3):
    def branch():
        kind = rng.randrange(4) if depth else 0
        if kind == 2:
            return list(random_tree(rng, leaves, depth - 1).values())
        return random_tree(rng, leaves, depth - 1) if kind == 3 else rng.choice(leaves)

    return {name: branch() for name in sorted(rng.sample("abcde", rng.randrange(5)))}


@pytest.mark.parametrize("seed", range(5))
def test_plain_values_cross_as_protobuf_would_carry_them(seed):
    rng = random.Random(seed)
    for _ in range(100):
        tree, expected = random_tree(rng, SCALARS), struct_pb2.Struct()
        expected.update(tree)
        assert encode(Values(tree)) == expected
        # By repr, since 0 == 0.0 == False.
        assert repr(decode(expected)) == repr(from_marked(tree))
        assert decode(expected) == from_marked(json_format.MessageToDict(expected))


@pytest.mark.parametrize("seed", range(5))
def test_no_secret_and_no_unknown_is_lost(seed):
    rng = random.Random(seed)
    for _ in range(100):
        tree = random_tree(rng, (*SCALARS[:-1], UNKNOWN))
        values = Values(tree, frozenset((name,) for name in tree if rng.random() < 0.2))
        assert decode(encode(values)) == values


@pytest.mark.parametrize("seed", range(5))
def test_packed_facts_come_back_as_unpacked_ones_would(seed):
    rng = random.Random(seed)
    for _ in range(100):
        facts = {**random_tree(rng, rng.choice([SCALARS, (*SCALARS, UNKNOWN)])), "format": 1}
        secret = rng.choice([(), [(FACTS,)], [(FACTS, "format")], [("name",)]])
        outputs = Values({"name": "web", FACTS: facts}, frozenset(secret))
        assert unpacked(decode(encode(packed(outputs)))) == decode(encode(outputs))
        is_plain = not has_unknown(facts) and (FACTS, "format") not in secret
        assert is_packed(packed(outputs).plain[FACTS]) == is_plain
