"""The sums of a file, taken while it passes."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO

from pulumi_salt_host.protocol.words import as_checksum


def summed_alongside(chunks: Iterable[bytes], update: Callable[[bytes], None]) -> Iterator[bytes]:
    """Each chunk is summed on another core, while it is written and the next is read."""
    with ThreadPoolExecutor(1) as summer:
        summing = summer.submit(update, b"")
        for chunk in chunks:
            summing.result()
            summing = summer.submit(update, chunk)
            yield chunk
        summing.result()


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
