"""A stack, driven by the real Pulumi CLI."""

import json
import os
import shutil
import subprocess
import uuid
from dataclasses import dataclass
from pathlib import Path

WAY_VARIABLES = ("SALTAPI_", "SALT_MASTER_CONFIG")


def ref(path):
    return {"$ref": path}


def secret(value):
    return {"$secret": value}


def without_master():
    return {name: value for name, value in os.environ.items() if not name.startswith(WAY_VARIABLES)}


@dataclass
class Preview:
    steps: dict
    """The operations on each resource that changes."""
    lines: list
    """Each diagnostic's severity and text."""
    raw: dict

    def told(self, severity):
        return [text for its_severity, text in self.lines if its_severity == severity]


class Stack:
    def __init__(self, folder: Path, cli: str, environment: dict):
        self.folder = folder
        self.resources = {}
        self._cli = cli
        # One backend for each, since the file backend's calls get slower with every stack that it has.
        self.environment = {**environment, "PULUMI_BACKEND_URL": (folder / "backend").as_uri()}
        (folder / "backend").mkdir(parents=True)
        shutil.copy(Path(__file__).with_name("program.py"), folder / "__main__.py")
        (folder / "Pulumi.yaml").write_text("name: test\nruntime: python\n")
        self.run("stack", "init", f"s{uuid.uuid4().hex[:8]}")

    def declare(self, kind, resource, /, options=None, **inputs):
        self.resources[resource] = {"type": kind, "inputs": inputs, "options": options or {}}

    def change(self, resource, /, options=None, **inputs):
        """None removes an input."""
        merged = self.resources[resource]["inputs"] | inputs
        self.resources[resource]["inputs"] = {name: value for name, value in merged.items() if value is not None}
        if options is not None:
            self.resources[resource]["options"] = options

    def start(self, *arguments, **options):
        (self.folder / "resources.json").write_text(json.dumps(self.resources))
        command = [self._cli, "--non-interactive", "--color=never", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, cwd=self.folder, env=self.environment, text=True, **pipes | options)

    def run(self, *arguments, fails=False):
        process = self.start(*arguments)
        output, errors = process.communicate(timeout=600)
        assert (process.returncode != 0) == fails, output + errors
        return output + errors if fails else output

    def up(self, *arguments, fails=False):
        return self.run("up", "--yes", "--skip-preview", *arguments, fails=fails)

    def refresh(self, *arguments, fails=False):
        return self.run("refresh", "--yes", "--skip-preview", *arguments, fails=fails)

    def destroy(self, *arguments, fails=False):
        return self.run("destroy", "--yes", "--skip-preview", *arguments, fails=fails)

    def import_all(self, ids):
        """By type, which also names each. The program becomes the code that the import writes."""
        wanted = [{"type": f"salt:index:{kind}", "name": kind, "id": its_id} for kind, its_id in ids.items()]
        (self.folder / "import.json").write_text(json.dumps({"resources": wanted}))
        self.run("import", "--yes", "--skip-preview", "--protect=false", "--file=import.json", "--out=__main__.py")

    def preview(self, *arguments):
        raw = json.loads(self.run("preview", "--json", *arguments))
        steps = {}
        for step in raw["steps"]:
            if step["op"] not in ("same", "refresh") and "::salt:index:" in step["urn"]:
                steps.setdefault(step["urn"].rpartition("::")[2], []).append(step["op"])
        lines = [
            (line["severity"], line["message"].strip().removeprefix("warning: "))
            for line in raw.get("diagnostics", [])
            if "urn" in line
        ]
        return Preview(steps, lines, raw)

    def state(self):
        """By resource name."""
        entries = json.loads(self.run("stack", "export"))["deployment"].get("resources", [])
        return {entry["urn"].rpartition("::")[2]: entry for entry in entries if entry["type"].startswith("salt:")}

    def outputs(self):
        return json.loads(self.run("stack", "output", "--json"))
