"""What answers on the port: Nova's API for an administrator, and the control under /lab/."""

import time
from urllib.parse import quote

import webob
import webob.dec
from nova.tests.fixtures.nova import PROJECT_ID

from lab.nova_api.cloud import HOSTS
from lab.nova_api.faults import FAULTS

ADMINISTRATOR = {"X-Auth-User": "admin", "X-Auth-Project-Id": PROJECT_ID, "X-Roles": "reader,member,admin"}
FLAVORS = {
    "m1.tiny": (1, 512, 1),
    "m1.small": (1, 2048, 20),
    "m1.medium": (2, 4096, 40),
    "m1.large": (4, 8192, 80),
    "m1.xlarge": (8, 16384, 160),
}
RESET_SECONDS = 240


class Front:
    def __init__(self, cloud):
        self._cloud = cloud
        self._requests = []

    def furnish(self):
        # The default zone too: without an aggregate, the scheduler takes a request for it to mean any host.
        for host, zone in HOSTS.items():
            made = self._call("POST", "/os-aggregates", {"aggregate": {"name": zone, "availability_zone": zone}})
            self._call("POST", f"/os-aggregates/{made['aggregate']['id']}/action", {"add_host": {"host": host}})
        self._reset()

    @webob.dec.wsgify
    def __call__(self, request):
        if request.path.startswith("/lab/"):
            return self._control(request)
        is_observer = "X-Lab-Observer" in request.headers
        if not is_observer:
            self._requests.append((request.method, request.path_qs))
            if FAULTS.take("throttled_requests"):
                refusal = {"overLimit": {"code": 429, "message": "This request was rate-limited."}}
                response = webob.Response(status=429, json=refusal)
                response.retry_after = 1
                return response
        return self._ask_nova(request, is_observer)

    def _control(self, request):
        match request.method, request.path.removeprefix("/lab/"):
            case "GET", "requests":
                return webob.Response(json=list(self._requests))
            case "DELETE", "requests":
                self._requests.clear()
            case "POST", "faults":
                FAULTS.set(**request.json)
            case "POST", "reset":
                self._reset()
            case _:
                return webob.Response(status=404)
        return webob.Response(status=204)

    def _reset(self):
        FAULTS.clear()
        self._delete_all("/servers", lambda page: [each["id"] for each in page["servers"]])
        self._delete_all("/os-server-groups", lambda page: [each["id"] for each in page["server_groups"]])
        self._delete_all("/os-keypairs", lambda page: [each["keypair"]["name"] for each in page["keypairs"]])
        # The usual flavors too, since a test may have changed them.
        self._delete_all("/flavors", lambda page: [each["id"] for each in page["flavors"]], "?is_public=None")
        for number, (name, (vcpus, ram, disk)) in enumerate(FLAVORS.items(), start=1):
            flavor = {"id": str(number), "name": name, "vcpus": vcpus, "ram": ram, "disk": disk}
            self._call("POST", "/flavors", {"flavor": flavor})
        self._cloud.glance.reset()
        self._cloud.cinder.volume_to_attachment.clear()
        self._requests.clear()

    def _delete_all(self, path, keys_of, query=""):
        """Reads the first page until it is empty, because servers take a while to go."""
        deadline, asked = time.monotonic() + RESET_SECONDS, set()
        while keys := set(keys_of(self._call("GET", path + query))):
            if time.monotonic() > deadline:
                raise TimeoutError(f"{path} still has {keys}")
            if keys <= asked:
                time.sleep(0.1)
            for key in keys - asked:
                self._call("DELETE", f"{path}/{quote(key)}")
            asked |= keys

    def _call(self, method, path, body=None):
        request = webob.Request.blank(f"/v2.1{path}", method=method, headers={"OpenStack-API-Version": "compute 2.61"})
        if body:
            request.content_type, request.json = "application/json", body
        response = self._ask_nova(request, is_observer=True)
        if response.status_code >= 400 and (method, response.status_code) != ("DELETE", 404):
            raise RuntimeError(f"{method} {path}: {response.text}")
        return response.json if response.body else None

    def _ask_nova(self, request, is_observer):
        self._cloud.request.is_observer = is_observer
        request.headers.update(ADMINISTRATOR)
        return request.get_response(self._cloud.application)
