import asyncio
from types import SimpleNamespace

import pytest

from pulumi_salt_host.salt.master.health import check_health
from pulumi_salt_host.salt.master.hosts import sort_minions
from pulumi_salt_host.salt.master.master import Master
from pulumi_salt_provider.cli import install
from pulumi_salt_provider.transport.channel import Patience

LINUX = {"kernel": "Linux"}
HOST = (LINUX | {"pulumi_drivers": ["libvirt"]}, {})


@pytest.mark.parametrize(
    ("cached", "is_host", "may_become_one"),
    [
        (HOST, True, False),
        ((LINUX | {"pulumi_drivers": []}, {}), False, True),
        ((LINUX, {}), False, True),
        ((LINUX, {"pulumi": "text"}), False, True),
        (({"kernel": "Windows"}, {}), False, False),
        (({"kernel": "SunOS", "os": "SmartOS"}, {}), True, False),
        ((LINUX, {"pulumi": {"endpoints": {"esx1": {}}}}), True, False),
        (({"kernel": "proxy"}, {"proxy": {"proxytype": "pulumi_esxi"}}), True, False),
        (({"kernel": "proxy"}, {"proxy": {"proxytype": "junos"}}), False, False),
        (({}, {}), True, True),
    ],
)
def test_which_minions_are_hosts(cached, is_host, may_become_one):
    known = sort_minions({"kvm1": HOST, "it": cached})
    assert ("it" in known["hosts"], "it" in known["others"]) == (is_host, may_become_one)


def test_before_any_minion_has_the_grain_each_linux_minion_is_asked():
    assert sort_minions({"a": (LINUX, {}), "b": ({"kernel": "Windows"}, {})})["hosts"] == ["a"]


@pytest.mark.parametrize(
    ("settings", "marks"),
    [
        ({}, []),
        ({"cluster_id": "a"}, ["FAIL"]),
        ({"cluster_id": "a", "pulumi_state_dir": "/shared"}, []),
        ({"minion_data_cache": False}, ["note"]),
    ],
)
def test_what_doctor_finds_in_a_masters_config(settings, marks, tmp_path):
    usual = {"minion_data_cache": True, "pki_dir": str(tmp_path), "extension_modules": str(tmp_path)}
    *of_config, (_, of_pillars) = check_health(Master(usual | settings), None)
    assert ([mark for mark, _ in of_config], "Pillar" in of_pillars) == (marks, True)


@pytest.mark.parametrize(("lost", "repeats", "is_noted"), [(0, 0, False), (1, 1, False), (2, 1, True)])
def test_install_sends_lost_grains_again_and_then_says_so(monkeypatch, capsys, lost, repeats, is_noted):
    jobs = []

    async def ask_all(channel, minions, function, **arguments):
        jobs.append((minions, function))

    async def read_known_hosts():
        return sort_minions({"kvm1": HOST, "kvm2": HOST if len(jobs) >= lost else (LINUX, {}), "mail1": (LINUX, {})})

    monkeypatch.setattr(install, "ask_all", ask_all)
    channel = SimpleNamespace(patience=Patience(repeat=0))
    dispatcher = SimpleNamespace(channel=channel, read_known_hosts=read_known_hosts)
    asyncio.run(install._make_known(dispatcher, {"kvm1", "kvm2"}, None))
    assert jobs == [(["kvm2"], "saltutil.sync_grains")] * repeats
    assert ('pulumi_drivers of "kvm2",' in capsys.readouterr().err) == is_noted
