"""Stops chosen operations in their middle, inside the lab's Salt, and proves that they are there."""

import json
import shutil

import psutil


class Tripwires:
    def __init__(self, lab):
        self._folder = lab.folder / "tripwires"

    def __enter__(self):
        self._folder.mkdir()
        return self

    def __exit__(self, *error):
        shutil.rmtree(self._folder.rename(self._folder.with_name("spent-tripwires")), ignore_errors=True)

    def arm(self, resource, write, side):
        """At that write of its record, counted from 0, on the side "before" or "after"."""
        (self._folder / resource).mkdir()
        # The runner is not root.
        (self._folder / resource).chmod(0o777)
        (self._folder / resource / "place").write_text(json.dumps([write, side]))

    def writes(self):
        return {wire.name: len(list(wire.glob("write*"))) for wire in self._folder.iterdir()}

    def held(self):
        """By resource: the job's `pid`, and the host package's functions that it is in."""
        return {held.parent.name: json.loads(held.read_text()) for held in self._folder.glob("*/held")}

    def jobs(self):
        return [psutil.Process(pid) for pid in {held["pid"] for held in self.held().values()}]

    def mute(self, resources):
        for resource in resources:
            (self._folder / resource / "mute").touch()

    def release(self):
        for wire in self._folder.iterdir():
            (wire / "released").touch()
