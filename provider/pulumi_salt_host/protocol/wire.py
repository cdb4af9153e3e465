"""How a batch and its answers cross Salt, whose job cache and event bus are open to many.

docs/protocol.md describes the format.
"""

import base64
import json
import os
import zlib
from typing import Any, TypedDict

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from pulumi_salt_host.protocol.messages import Failure

PROTOCOL = 1
# Of a job for several minions. A package from before those refuses it cleanly, and is then asked alone.
SHARED_PROTOCOL = 2
EVENT_PREFIX = "pulumi-salt/"
# A job's return repeats its request, and Salt 3006 starts to lose messages at 256 KiB.
PAGE_CHARACTERS = 90 * 1024
_NONCE_BYTES = 12
_OAEP = padding.OAEP(padding.MGF1(hashes.SHA256()), hashes.SHA256(), None)


class Request(TypedDict, total=False):
    protocol: int
    job: str
    # For people who read the job cache.
    operations: list[str]
    key: str
    body: str
    # The jobs that carried the earlier pages of the body.
    follows: list[str]
    # In place of a body: a page to keep for a later job, or the name of a page of an answer.
    keep: str
    fetch: str
    # The seconds for which the job need send no heartbeat.
    quiet: float
    # In a job for several minions: the request of each, sealed for it alone.
    each: dict[str, "Request"]


class Envelope(TypedDict, total=False):
    protocol: int
    version: str
    failure: Failure
    body: str
    # In place of a body that is too long: the names of its pages.
    pages: list[str]


class Event(TypedDict):
    """One page of one report."""

    report: int
    page: int
    pages: int
    body: str


def paginate(text: str) -> list[str]:
    return [text[start : start + PAGE_CHARACTERS] for start in range(0, len(text), PAGE_CHARACTERS)]


class Seal:
    """One batch's key. Without a key it only compresses: for what is public, or never leaves the process."""

    def __init__(self, key: bytes | None = None) -> None:
        self._cipher = AESGCM(key) if key else None

    @classmethod
    def for_recipient(cls, public_pem: str) -> tuple["Seal", str]:
        """With the key in a form that only the recipient can open."""
        key, public = os.urandom(32), serialization.load_pem_public_key(public_pem.encode())
        if not isinstance(public, rsa.RSAPublicKey):
            raise ValueError("not an RSA key")
        return cls(key), base64.b64encode(public.encrypt(key, _OAEP)).decode()

    @classmethod
    def as_recipient(cls, wrapped_key: str, private_pem: bytes) -> "Seal":
        # The key is our own, and checking it would take longer than the rest of a job.
        private = serialization.load_pem_private_key(private_pem, None, unsafe_skip_rsa_key_validation=True)
        if not isinstance(private, rsa.RSAPrivateKey):
            raise ValueError("not an RSA key")
        return cls(private.decrypt(base64.b64decode(wrapped_key), _OAEP))

    def close(self, content: object) -> str:
        data = zlib.compress(json.dumps(content, separators=(",", ":")).encode())
        if self._cipher:
            nonce = os.urandom(_NONCE_BYTES)
            data = nonce + self._cipher.encrypt(nonce, data, None)
        return base64.b64encode(data).decode()

    def open(self, text: str) -> Any:
        data = base64.b64decode(text)
        if self._cipher:
            data = self._cipher.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], None)
        return json.loads(zlib.decompress(data))


class KeyAgreement:
    """One side's share of a key for one answer, when the asker does not know the other's public key yet."""

    def __init__(self) -> None:
        self._private = ec.generate_private_key(ec.SECP256R1())
        point = self._private.public_key().public_bytes(
            serialization.Encoding.X962, serialization.PublicFormat.CompressedPoint
        )
        self.share = base64.b64encode(point).decode()

    def seal_with(self, other_share: str) -> Seal:
        other = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), base64.b64decode(other_share))
        return Seal(HKDF(hashes.SHA256(), 32, None, b"pulumi-salt").derive(self._private.exchange(ec.ECDH(), other)))


class SealedAnswer(TypedDict):
    share: str
    body: str


def sealed_to(share: str, content: object) -> SealedAnswer:
    """For a call that is not sealed as a whole."""
    agreement = KeyAgreement()
    return {"share": agreement.share, "body": agreement.seal_with(share).close(content)}
