import pulumi
import pulumi_salt as salt

config = pulumi.Config()

for host in config.require_object("hosts"):
    esxi = salt.EsxiHost(
        host,
        host=host,
        ntp_servers=["ntp1.example.com", "ntp2.example.com"],
        services={"ntpd": {"running": True, "policy": "ON"}, "TSM-SSH": {"running": False, "policy": "OFF"}},
        advanced_settings={"UserVars.ESXiShellTimeOut": "900"},
        syslog={"log_host": "udp://logs.example.com:514", "firewall": True},
        port_groups={"Servers": {"virtual_switch": "vSwitch0", "vlan": 20}},
        deletion_policy="RESTORE",
    )
    pulumi.export(host, esxi.version)
