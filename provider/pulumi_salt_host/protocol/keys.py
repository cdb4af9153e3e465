"""Minion keys are told apart by their fingerprints, whatever their spelling."""

import hashlib

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

_PEM, _PUBLIC = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo


def new_key_pair(bits: int) -> tuple[str, str]:
    """Private and public."""
    key = rsa.generate_private_key(65537, bits)
    private = key.private_bytes(_PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    return private.decode(), key.public_key().public_bytes(_PEM, _PUBLIC).decode()


def _fingerprint(public_pem: str) -> str:
    key = serialization.load_pem_public_key(public_pem.encode())
    return hashlib.sha256(key.public_bytes(serialization.Encoding.DER, _PUBLIC)).hexdigest()


def is_same_key(one: str | None, other: str | None) -> bool:
    try:
        return one is not None and other is not None and _fingerprint(one) == _fingerprint(other)
    except ValueError:
        return False
