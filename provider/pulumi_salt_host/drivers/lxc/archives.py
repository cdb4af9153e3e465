"""Where the image cache keeps root file system archives."""

from pulumi_salt_host.storage.archives import POOL, Archives

__all__ = ["POOL", "Archives"]
