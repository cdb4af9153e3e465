import pulumi
import pulumi_salt as salt

config = pulumi.Config()

DEBIAN = {"template": "download", "template_options": {"dist": "debian", "release": "bookworm", "arch": "amd64"}}

for role in config.get_object("roles") or ["cache", "queue"]:
    container = salt.Container(
        role,
        memory="512MiB",
        minion={"grains": {"role": role}, "config": {"enable_fqdns_grains": False}, "install": {}, "highstate": True},
        **config.get_object("root") or DEBIAN,
    )
    pulumi.export(role, container.minion_id)
