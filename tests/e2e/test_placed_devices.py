"""Placing machines by their devices, with a made-up sysfs on each host."""

import pytest

from support.engine import Failed
from support.made_up_devices import GPU_ID, MadeUpDevices
from support.master import minion_process


@pytest.mark.full
def test_machines_go_where_a_gpu_is_free(lab, api_stack, declare, managed, hypervisors):
    small, large = (MadeUpDevices(lab.folder / f"devices-of-{host}") for host in ("kvm1", "kvm2"))
    small.gpu(0)
    large.gpu(0)
    large.gpu(1)
    gpu = [{"name": "gpu", "pci": GPU_ID}]
    with small.shown(minion_process(lab, "kvm1").pid), large.shown(minion_process(lab, "kvm2").pid):
        for number in range(4):
            declare(f"cuda{number}", None, devices=gpu)
        assert f"no {GPU_ID} is free" in api_stack.run("preview", fails=True)
        del api_stack.resources["cuda3"]
        api_stack.up()
        assert [len(hypervisors[host].guests()) for host in ("kvm1", "kvm2")] == [1, 2]
        assert api_stack.preview().steps == {}

        (name,) = hypervisors["kvm1"].guests()
        with pytest.raises(Failed, match="cannot be migrated, since its <hostdev>"):
            managed().adopt(f"kvm1/{name}").preview(host="kvm2", image=None)
