"""Every driver. The code that acts is imported only where it runs, since it needs its client."""

from pulumi_salt_host.drivers import smartos
from pulumi_salt_host.drivers.esxi.declaration import ESXI
from pulumi_salt_host.drivers.libvirt.declaration import LIBVIRT
from pulumi_salt_host.drivers.lxc.declaration import LXC
from pulumi_salt_host.drivers.nova.declaration import NOVA

_DECLARED = (LIBVIRT, ESXI, NOVA, LXC)
DRIVERS = {driver.name: driver.among(_DECLARED) for driver in _DECLARED}
# By guest kind, the driver that a plain minion has. A request names that one, and an endpoint answers with its own.
OWN_DRIVERS = {driver.guest_kind: driver.name for driver in _DECLARED if not driver.is_remote}
# Their guests are listed, and nothing more.
LISTED_ONLY = {"smartos": smartos.survey}
