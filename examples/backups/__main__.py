import pulumi
import pulumi_salt as salt

config = pulumi.Config()
host = config.require("host")

wiki = salt.VirtualMachine(
    "wiki",
    host=host,
    vcpus=1,
    memory=config.get("memory") or "2GiB",
    image=config.require("image"),
    disks=[{"name": "data", "size": config.get("dataSize") or "20GiB"}],
    # Deleting the VM leaves a copy of its root disk. A data disk is kept in any case.
    deletion_policy="SNAPSHOT",
    restore_snapshot=config.get("restore"),
)

for name in config.get_object("snapshots") or []:
    salt.Snapshot(name, host=host, guest=wiki.id, name=name)
