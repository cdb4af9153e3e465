import pulumi
import pulumi_salt as salt

config = pulumi.Config()
host = config.require("host")
memory = config.get("memory") or "2GiB"
is_ready = config.get_bool("ready")

builder = salt.VirtualMachine(
    "builder",
    host=host,
    vcpus=1,
    memory=memory,
    image=config.require("image"),
    ssh_keys=config.get_object("sshKeys"),
    power_state="STOPPED" if is_ready else "RUNNING",
    wait_for_ip=True,
)
pulumi.export("builder", builder.ip_addresses)

if is_ready:
    # The image may be the only copy of your work, so nothing may delete it by accident.
    golden = salt.Image("golden", from_guest=builder.id, opts=pulumi.ResourceOptions(protect=True))
    for number in range(2):
        web = salt.VirtualMachine(f"web{number}", host=host, vcpus=1, memory=memory, image=golden.id, wait_for_ip=True)
        pulumi.export(f"web{number}", web.ip_addresses)
