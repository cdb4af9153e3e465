"""The sums of a file, taken while it passes."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import IO

from pulumi_salt_host.protocol.words import as_checksum


class Sums:
    def __init__(self, *algorithms: str) -> None:
        self._digests = [hashlib.new(algorithm) for algorithm in algorithms]

    @property
    def checksums(self) -> list[str]:
        return [as_checksum(digest.hexdigest()) for digest in self._digests]

    def add(self, chunk: bytes) -> bytes:
        for digest in self._digests:
            digest.update(chunk)
        return chunk

    def passing(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        return map(self.add, chunks)


class SummedFile:
    def __init__(self, file: IO[bytes], sums: Sums) -> None:
        self._file = file
        self._sums = sums

    def read(self, count: int) -> bytes:
        return self._sums.add(self._file.read(count))
