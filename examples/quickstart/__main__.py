import pulumi
import pulumi_salt as salt

config = pulumi.Config()

small = salt.Flavor("small", vcpus=config.get_int("vcpus") or 1, memory="256MiB", root_disk_size="1GiB")
web = salt.VirtualMachine("web", host="local", flavor=small.name, image=config.require("image"), wait_for_ip=True)

pulumi.export("name", web.name)
pulumi.export("addresses", web.ip_addresses)
