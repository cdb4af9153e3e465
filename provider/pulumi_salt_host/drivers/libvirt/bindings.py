"""libvirt-python from Salt's own Python, or else from the system's.

It has no wheel, so for Salt's onedir packages it would need a compiler on each host, and again after each upgrade.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import libvirt
else:
    try:
        import libvirt

        # Or libvirt prints every error, also those that are handled.
        libvirt.registerErrorHandler(lambda *_: None, None)
    except ImportError:
        from pulumi_salt_host.drivers.libvirt.system_python import SystemLibvirt

        libvirt = SystemLibvirt()


def end_helper() -> None:
    """For a process that only imports the driver. The next connection starts the system's Python again."""
    getattr(libvirt, "end_process", lambda: None)()


__all__ = ["end_helper", "libvirt"]
