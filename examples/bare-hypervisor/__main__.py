import pulumi
import pulumi_salt as salt

config = pulumi.Config()
host = config.require("host")

pool = salt.StoragePool("guests", host=host, name="guests")
lan = salt.Network(
    "lan",
    host=host,
    name="lan",
    ipv4="10.20.0.1/24",
    address_range={"start": "10.20.0.50", "end": "10.20.0.200"},
    dns_domain="lan.example",
)
base = salt.Image("base", host=host, source=config.require("image"), storage_pool=pool.name)
data = salt.Volume("data", host=host, storage_pool=pool.name, size=config.get("dataSize") or "50GiB")


def server(name: str, **more) -> salt.VirtualMachine:
    return salt.VirtualMachine(
        name,
        host=host,
        vcpus=1,
        memory=config.get("memory") or "2GiB",
        image=base.id,
        storage_pool=pool.name,
        nics=[{"network": lan.name, "ipv4": "auto"}],
        wait_for_ip=True,
        **more,
    )


web = [server(f"web{number}") for number in range(2)]
# A change of its user data makes a new machine, which gets the volume from the old one.
db = server(
    "db",
    disks=[{"name": "data", "volume": data.id}],
    user_data=f"#cloud-config\ntimezone: {config.get('timezone') or 'UTC'}\n",
    user_data_update_policy=salt.UserDataUpdatePolicy.REPLACE,
)

pulumi.export("web", [machine.ip_addresses[0] for machine in web])
pulumi.export("db", {"id": db.id, "address": db.ip_addresses[0]})
