"""A host gives a Ceph key back only as a digest. The key is random, so its digest needs no salt."""

import hashlib

_PREFIX = "pulumi-salt-digest:ceph:"


def key_digest(key: str) -> str:
    """Of a digest, that digest."""
    return key if is_digest(key) else _PREFIX + hashlib.sha256(f"{_PREFIX}{key}".encode()).hexdigest()


def is_digest(key: str) -> bool:
    return key.startswith(_PREFIX)
