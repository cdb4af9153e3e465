"""A salt-api of our own making, with any number of minions behind it. Only their inventories are made up."""

import copy
import json
import queue
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from pulumi.runtime.proto import provider_pb2 as pb

from pulumi_salt_host.protocol.keys import new_key_pair
from pulumi_salt_host.protocol.operations import find, operations_in
from pulumi_salt_host.salt.answering import Answerer, own_part
from pulumi_salt_host.salt.master import stacks
from pulumi_salt_host.salt.master.master import Master
from pulumi_salt_host.salt.spool import Spool

PRIVATE, PUBLIC = new_key_pair(2048)
VIEW = {
    "properties": {
        **{"driver": "libvirt", "powerState": "RUNNING", "autostart": True, "firmware": "BIOS", "metadata": {}},
        **{"vcpus": 1, "maxVcpus": 16, "memory": 256, "maxMemory": 65536, "rootDiskSize": 64, "ephemeralDiskSize": 0},
        **{"storagePool": "default", "disks": [], "nics": [], "macAddresses": [], "ipAddresses": []},
    },
    "facts": {"recorded": True, "pending": [], "ownDisks": ["root"], "fixedDisks": [], "tellsHardware": True},
}


class SimulatedFleet:
    def __init__(self, folder, hosts, guests_each):
        self.guests = {f"host{n}": [str(uuid.uuid4()) for _ in range(guests_each)] for n in range(hosts)}
        self.publishes = []
        """The minions of each, sorted: timers decide the order in which they join a job."""
        self.streams = []
        self._folder = Path(folder)
        self._master = Master({"pki_dir": folder, "cachedir": folder})
        self._minions = ThreadPoolExecutor(1)

    def call(self, low):
        if low["client"] == "runner":
            return self._answerer(self._on_master).answer(low["kwarg"]["request"])
        self.publishes.append(sorted(low["tgt"]))
        for minion in low["tgt"]:
            self._minions.submit(self._run, minion, dict(low["kwarg"]["request"]))
        return {"jid": str(len(self.publishes))}

    def _answerer(self, perform):
        return Answerer(
            lambda item, on_progress: perform(item), PRIVATE.encode, Spool(self._folder), lambda *event: None
        )

    def _on_master(self, item):
        if item["operation"] == "hello":
            return {"key": PUBLIC, "minions": dict.fromkeys(self.guests, PUBLIC), "guests": []}
        return find(operations_in(stacks), item, False)(self._master, None, **item["arguments"])

    def _inventory(self, minion):
        views = {guest_id: {**copy.deepcopy(VIEW), "id": guest_id} for guest_id in self.guests[minion]}
        for guest_id, view in views.items():
            view["properties"]["name"], view["facts"]["machine"] = f"vm-{guest_id}", minion
        return {"machine": minion, "driver": "libvirt", "guests": views, "unreadable": {}, "movedTo": {}}

    def _run(self, minion, request):
        answer = self._answerer(lambda item: self._inventory(minion)).answer(own_part(request, minion, True))
        data = {"id": minion, "fun_args": [{"request": request}], "return": answer}
        for stream in self.streams:
            stream.put(f"data: {json.dumps({'tag': f'salt/job/0/ret/{minion}', 'data': data})}\n\n")


@contextmanager
def simulated_fleet(folder, hosts, guests_each=1):
    """Its `settings` are a provider's."""
    fleet = SimulatedFleet(folder, hosts, guests_each)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            answers = [{"token": "0"}] if self.path == "/login" else list(map(fleet.call, body))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"return": answers}).encode())

        def do_GET(self):
            fleet.streams.append(stream := queue.SimpleQueue())
            self.send_response(200)
            self.end_headers()
            with suppress(OSError):
                self.wfile.write(b"retry: 400\n")
                for event in iter(stream.get, None):
                    self.wfile.write(event.encode())
            fleet.streams.remove(stream)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        fleet.settings = {"apiUrl": url, "insecure": True, "username": "anybody", "password": "anything"}
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield fleet
        finally:
            server.shutdown()
            for stream in list(fleet.streams):
                stream.put(None)


def import_all(read, fleet, urn_prefix="urn:pulumi:stack::project::salt:index:VirtualMachine::"):
    """Host by host, as a program would. `read` is the plugin's Read. Returns the requests of a refresh."""

    def adopt(import_id):
        found = read(pb.ReadRequest(id=import_id, urn=urn_prefix + import_id))
        return pb.ReadRequest(id=found.id, urn=urn_prefix + import_id, properties=found.properties, inputs=found.inputs)

    return as_the_engine(adopt, [f"{host}/{guest}" for host, guests in fleet.guests.items() for guest in guests])


def as_the_engine(call, requests):
    """Eight at once, as on a machine with two cores."""
    with ThreadPoolExecutor(8) as workers:
        return list(workers.map(call, requests))
