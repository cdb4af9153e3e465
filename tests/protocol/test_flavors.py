from concurrent.futures import ThreadPoolExecutor

import pytest

from support.engine import UNKNOWN, Failed, Managed, provider, secret


@pytest.fixture
def flavor(settings):
    return lambda **inputs: Managed("Flavor", {"vcpus": 1, "memory": "1 GiB"} | inputs, settings)


def test_the_catalog_comes_before_the_built_in_flavors(flavor, settings):
    mine = flavor(name="m1.small", vcpus=7, extraSpecs={"a": "b"})
    mine.up()
    assert mine.settled()
    with provider(settings) as run:
        found = run.invoke("getFlavor", name="m1.small")
        assert found == run.invoke("getFlavor", flavorId=mine.id)
        assert (found["vcpus"], found["memory"], found["source"], found["extraSpecs"]) == (
            7,
            "1GiB",
            "catalog",
            {"a": "b"},
        )
        assert run.invoke("getFlavor", flavorId="builtin-m1.small")["rootDiskSize"] == "20GiB"
        names = [listed["name"] for listed in run.invoke("getFlavors")["flavors"]]
        assert names == ["m1.small", "m1.tiny", "m1.medium", "m1.large", "m1.xlarge"]
        with pytest.raises(Failed, match="give name or flavorId"):
            run.invoke("getFlavor")


def test_of_racing_writers_one_gets_a_name_and_none_is_lost(flavor, settings):
    def attempt(name):
        try:
            return flavor(name=name).up().changes
        except Failed as failure:
            assert f"pulumi import salt:index:Flavor web {name}" in str(failure)  # noqa: PT017
            return False

    with ThreadPoolExecutor(12) as pool:
        won = list(pool.map(attempt, ["same"] * 6 + [f"own{number}" for number in range(6)]))
    assert (sum(won[:6]), sum(won[6:])) == (1, 6)
    with provider(settings) as run:
        assert sum(listed["source"] == "catalog" for listed in run.invoke("getFlavors")["flavors"]) == 7


def test_drift_and_deletion_are_found(flavor, settings):
    mine = flavor(name="mine")
    mine.up()
    other = Managed("Flavor", {}, settings).adopt("mine")
    other.up(vcpus=3)
    assert mine.refresh()
    assert mine.preview().text == "LIVE: vcpus 3 → 1"
    other.destroy()
    assert mine.refresh()
    assert mine.id is None


def test_another_catalog_does_not_say_that_a_flavor_is_gone(flavor, tmp_path):
    mine = flavor()
    mine.up()
    mine.settings = {"hostSettings": {"state_dir": str(tmp_path / "another")}}
    for call in (mine.refresh, mine.destroy):
        with pytest.raises(Failed, match="not the catalog that has the flavor"):
            call()


def test_a_damaged_catalog_is_an_error_and_is_left_as_it_is(flavor, tmp_path):
    mine = flavor()
    mine.up()
    (tmp_path / "state/flavors.json").write_text("{")
    for call in (mine.refresh, flavor().up):
        with pytest.raises(Failed, match=r"flavors\.json is damaged"):
            call()
    assert (tmp_path / "state/flavors.json").read_text() == "{"


def test_a_flavor_whose_size_is_unknown_makes_its_guests_size_unknown(flavor, made, settings):
    mine = flavor(name="mine")
    mine.up()
    vm, _ = made(flavor="mine", vcpus=None, memory=None)
    with provider(settings) as run:
        mine.step(run, mine.program | {"memory": UNKNOWN}, preview=True)
        assert vm.step(run, vm.program, preview=True).properties == ["memory"]


def test_a_secret_that_is_left_out_stays_secret(flavor):
    mine = flavor(description=secret("hunter2"))
    mine.up()
    mine.up(description=None, vcpus=2)
    mine.refresh()
    assert mine.outputs["description"] == secret("hunter2")
