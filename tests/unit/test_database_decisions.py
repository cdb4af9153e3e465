"""What a change to an instance does, who gets in, and how names and passwords are spelt."""

import ipaddress
import random

import pytest
from psycopg.conninfo import conninfo_to_dict

from pulumi_salt_host.databases import verifiers
from pulumi_salt_host.plan.databases import account_hosts, memory_settings, networks_of, within
from pulumi_salt_host.plan.planner import Plan
from pulumi_salt_host.plan.rules import Impact
from pulumi_salt_host.plan.unknowns import UNKNOWN
from pulumi_salt_provider.errors import InvalidInputs
from pulumi_salt_provider.models.database import DatabaseInstance
from pulumi_salt_provider.models.validation import validate
from pulumi_salt_provider.resources.database_instance import rules
from pulumi_salt_provider.rpc.scrubbing import secret_in_every_item, secrets_of, with_inner_secrets
from pulumi_salt_provider.rpc.wire import decode, encode
from support.databases import AWKWARD, PASSWORD
from support.engine import secret, to_dict, to_struct

ANN = {"name": "ann", "password": "first", "databases": ["shop"]}
PROGRAM = {"engine": "MARIADB", "memory": "1GiB", "size": "1GiB", "databases": [{"name": "shop"}], "users": [ANN]}
LIVE = {
    "engine": "MARIADB",
    "kind": "VIRTUAL_MACHINE",
    "engineVersion": "10.11",
    "settings": {},
    "databases": [{"name": "shop", "characterSet": "utf8mb3", "collation": "utf8mb3_general_ci"}],
    "users": [ANN | {"host": "%"}],
}


def wanted(**changes):
    return validate(DatabaseInstance, PROGRAM | changes)


def told(changes, restarting=(), live=LIVE):
    steps = rules.steps(live, wanted(**changes), restarting)
    refusals = [step.refusal for step in steps if step.refusal]
    return f"refused: {refusals[0]}" if refusals else Plan(tuple(steps)).describe() if steps else ""


@pytest.mark.parametrize(
    ("changes", "beginning"),
    [
        ({"databases": [{"name": "shop"}, {"name": "more"}]}, 'LIVE: the database "more" is added'),
        ({"databases": [], "users": []}, 'WIPE: the database "shop" is dropped'),
        ({"databases": [{"name": "Shop"}]}, 'WIPE: the database "shop" is dropped'),
        ({"databases": UNKNOWN}, "WIPE: databases is not known yet"),
        ({"databases": [{"name": "shop"}, {"name": UNKNOWN}]}, "LIVE: databases is not known yet"),
        ({"databases": [{"name": "shop", "characterSet": "latin1"}]}, "refused: its text would have to be converted"),
        ({"users": []}, 'LIVE: the user "ann" is dropped: what it has made stays'),
        ({"users": [ANN | {"password": "second"}]}, 'LIVE: the user "ann" gets its password'),
        ({"users": [ANN | {"databases": []}]}, 'LIVE: the user "ann" loses "shop"'),
        ({"users": [ANN | {"host": "10.0.0.0/8"}]}, 'LIVE: the user "ann" connects from another host'),
        ({"allowedAddresses": []}, "LIVE: allowedAddresses changes"),
        ({"settings": {"wait_timeout": 5}}, "LIVE: settings: wait_timeout"),
        ({"settings": {"back_log": 5}}, "REBOOT: settings: back_log"),
        ({"settings": {"wait_timeout": UNKNOWN}}, "REBOOT: settings is not known yet"),
        ({"engineVersion": "11.4"}, "refused: another major version"),
        ({"engine": "postgresql"}, "refused: the other engine"),
        ({"kind": "container"}, "refused: its volume fits only one kind"),
        ({"restorePoint": "kvm1/first"}, "REPLACE: restorePoint changes"),
        ({"replicaOf": "other"}, "REPLACE: replicaOf changes"),
    ],
)
def test_the_impact_of_each_change(changes, beginning):
    assert told(changes, ["back_log"]).startswith(beginning)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"engine": " mariadb ", "engineVersion": " 10.11", "kind": "virtual_machine", "settings": {}},
        {"databases": [{"name": "shop", "characterSet": "UTF8", "collation": "utf8_general_ci"}]},
        {"users": [{"name": "ann", "host": " % ", "databases": ["shop", "shop"]}]},
    ],
)
def test_what_means_the_same_is_no_change(changes):
    assert told(changes) == ""


def test_a_setting_that_the_engine_could_not_judge_may_restart_it():
    assert told({"settings": {"wait_timeout": 5}}, None).startswith("REBOOT")


def test_a_replica_loses_nothing_when_it_is_promoted():
    replica = LIVE | {"replicaOf": "other"}
    assert told({"databases": [], "users": []}, live=replica).startswith("LIVE: it is promoted")
    assert not any(rules.told(replica, wanted(databases=[], users=[]), False).values())


@pytest.mark.parametrize(
    ("changes", "takes"),
    [
        ({}, False),
        ({"databases": [{"name": "shop"}, {"name": "new"}], "users": [ANN | {"databases": ["shop", "new"]}]}, False),
        ({"databases": []}, True),
        ({"users": []}, True),
        ({"users": [ANN | {"databases": []}]}, True),
        ({"users": [ANN | {"databases": [], "password": UNKNOWN}]}, True),
        ({"databases": UNKNOWN, "users": UNKNOWN}, False),
        ({"databases": UNKNOWN, "users": []}, True),
        ({"users": [ANN | {"name": UNKNOWN}]}, False),
        ({"users": [ANN | {"databases": UNKNOWN}]}, False),
        ({"users": [ANN | {"databases": [UNKNOWN]}, {"name": "bob", "databases": UNKNOWN}]}, False),
    ],
)
def test_what_a_new_guest_may_not_take_away(changes, takes):
    assert rules.takes_away(LIVE, wanted(**changes)) is takes


@pytest.mark.parametrize("seed", range(50))
def test_nothing_is_taken_away_that_the_preview_has_not_told(seed):
    chance = random.Random(seed)

    def some():
        databases = chance.sample("abcd", chance.randrange(5))
        users = [
            {"name": name, "host": "%", "databases": chance.sample(databases, chance.randint(0, len(databases)))}
            for name in chance.sample("wxyz", chance.randrange(5))
        ]
        return {"databases": [{"name": name} for name in databases], "users": users}

    live, after = LIVE | some(), wanted(**some())
    plan, taken = Plan(tuple(rules.steps(live, after, []))), rules.told(live, after, False)
    lines = [step.describe() for step in plan.steps]
    assert (plan.impact is Impact.WIPE) == bool(taken["droppedDatabases"])
    for kind, names in (("database", taken["droppedDatabases"]), ("user", taken["droppedUsers"])):
        assert [
            line.split('"')[1] for line in lines if line.startswith(f"the {kind}") and "is dropped" in line
        ] == names
    for user, databases in taken["revoked"].items():
        lost = "".join(line.partition("loses")[2] for line in lines if line.startswith(f'the user "{user}"'))
        assert lost.split('"')[1::2] == databases


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"users": [ANN | {"databases": ["other"]}]}, "users: .*not declared"),
        ({"users": [ANN, ANN]}, "two have the same name"),
        ({"users": [ANN | {"name": "root"}]}, "keeps that name"),
        ({"users": [ANN | {"password": "from-a-file\n"}]}, "ends in a line break"),
        ({"users": [ANN | {"host": "db.example.com"}]}, "give .%., an address"),
        ({"users": [ANN | {"host": "192.0.2.1"}], "allowedAddresses": ["10.0.0.0/8"]}, "outside allowedAddresses"),
        ({"allowedAddresses": ["10.0.3.7/24"]}, "by its first address"),
        ({"allowedAddresses": ["2001:db8::/64"]}, "MariaDB cannot match"),
        ({"databases": [{"name": "é" * 32}], "users": []}, "at most 63 bytes"),
        ({"databases": [{"name": "_" * 40}], "users": []}, "counts twice"),
        ({"engineVersion": "10.11.6"}, "major version alone"),
        ({"settings": {"skip-grant-tables": True}}, "the provider sets"),
        ({"settings": {"a": "1\n[client]"}}, "one line"),
        ({"settings": {"Back-Log": 1, "back_log": 2}}, "the same setting"),
        ({"size": "100MiB"}, "size: give at least"),
        ({"restorePoint": "a/b", "replicaOf": "c"}, "not both"),
    ],
)
def test_what_is_refused(changes, message):
    with pytest.raises(InvalidInputs, match=message):
        raise InvalidInputs(*rules.problems(wanted(**changes)))


@pytest.mark.parametrize(
    ("host", "allowed", "accounts"),
    [
        ("%", None, ["%"]),
        ("%", ["0.0.0.0/0"], ["%.%.%.%"]),
        ("10.0.%", None, ["10.0.%"]),
        ("10.0.%", ["10.0.3.0/24", "192.0.2.1/32"], ["10.0.3.0/255.255.255.0"]),
        ("%", ["10.0.0.0/25", "10.0.0.128/25", "2001:db8::1/128"], ["10.0.0.0/255.255.255.0", "2001:db8::1"]),
        ("%", [], ["localhost"]),
    ],
)
def test_the_accounts_of_a_user(host, allowed, accounts):
    assert account_hosts(host, allowed) == accounts


@pytest.mark.parametrize("seed", range(30))
def test_an_address_gets_in_only_if_both_allow_it(seed):
    chance = random.Random(seed)
    host, *allowed = (ipaddress.ip_network((chance.randrange(64), chance.randint(26, 32)), False) for _ in range(4))
    found = within(networks_of(str(host)), map(str, allowed))
    for address in map(ipaddress.ip_address, range(64)):
        assert any(address in each for each in found) == (address in host and any(address in n for n in allowed))


@pytest.mark.parametrize("memory", [384, 1024, 65536])
def test_the_caches_leave_room(memory):
    assert int(memory_settings("MARIADB", memory)["innodb_buffer_pool_size"][:-1]) <= memory * 0.6
    assert int(memory_settings("POSTGRESQL", memory)["shared_buffers"][:-2]) == memory // 4


def test_libpq_reads_a_uri_as_it_was_meant():
    uri = rules.connection_uri(
        "POSTGRESQL", "2001:db8::1", {"name": AWKWARD, "password": PASSWORD, "databases": [AWKWARD]}
    )
    login = {"user": AWKWARD, "password": PASSWORD, "dbname": AWKWARD}
    assert conninfo_to_dict(uri) == login | {"host": "2001:db8::1", "port": "5432", "sslmode": "require"}


def test_a_verifier_is_the_same_only_for_the_same_password():
    verifier = verifiers.scram("I\u00adX")
    assert [verifiers.scram(password, verifier) == verifier for password in ("IX", "\u2168", "ix")] == [
        True,
        True,
        False,
    ]
    assert verifiers.scram("IX") != verifier


@pytest.mark.parametrize("password", ["hunter2", secret("hunter2")])
def test_a_password_is_secret_and_its_user_is_not(password):
    struct = to_struct({"users": [ANN | {"password": password}]})
    values = with_inner_secrets(decode(struct, secret_in_every_item(DatabaseInstance)), DatabaseInstance)
    assert {*secrets_of(values, DatabaseInstance)} == {"hunter2"}
    assert to_dict(encode(values)) == {"users": [ANN | {"password": secret("hunter2")}]}


def test_another_secret_in_a_user_hides_the_whole_list():
    values = decode(to_struct({"users": [ANN | {"name": secret("ann")}]}), secret_in_every_item(DatabaseInstance))
    assert to_dict(encode(values)) == {"users": secret([ANN])}
