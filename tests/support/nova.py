"""Asks Nova with httpx, and with none of the provider's code.

The lab knows this client by a header. It leaves its calls out of `requests`, never throttles it, and hides no server
from it.
"""

import time

import httpx

WAIT_SECONDS = 300
POLL_SECONDS = 0.3
# Later microversions dropped these.
PROXIED = ("/images", "/os-networks")


class Nova:
    def __init__(self, description):
        """Takes an entry of the lab's `hosts`."""
        self.description = description
        self._url = description["url"]
        self._client = httpx.Client(headers={"X-Lab-Observer": "true"}, timeout=WAIT_SECONDS, trust_env=False)

    def call(self, method, path, body=None):
        """The answer's JSON, or None if it is empty. A refusal raises `httpx.HTTPStatusError`."""
        version = "2.35" if path.startswith(PROXIED) else "2.61"
        return self._send(method, self._url + path, body, {"OpenStack-API-Version": f"compute {version}"})

    def guests(self):
        return {server["name"]: server["id"] for server in self._all("/servers", "servers")}

    def server(self, server_id):
        return self.call("GET", f"/servers/{server_id}")["server"]

    def settled(self, server_id):
        """The server, once it has no task."""
        deadline = time.monotonic() + WAIT_SECONDS
        while (server := self.server(server_id))["OS-EXT-STS:task_state"] or server["status"] == "BUILD":
            assert time.monotonic() < deadline, f"{server_id} is still {server['OS-EXT-STS:task_state']}"
            time.sleep(POLL_SECONDS)
        return server

    def act(self, server_id, action, details=None):
        """Returns the server, once it has no task."""
        self.call("POST", f"/servers/{server_id}/action", {action: details})
        # Confirming sets no task.
        deadline = time.monotonic() + WAIT_SECONDS
        while (server := self.settled(server_id))["status"] == "VERIFY_RESIZE" and action == "confirmResize":
            assert time.monotonic() < deadline, f"the resize of {server_id} is still not confirmed"
            time.sleep(POLL_SECONDS)
        return server

    def flavors(self):
        return {flavor["name"]: flavor for flavor in self._all("/flavors/detail?is_public=None", "flavors")}

    def clear(self):
        """Leaves the cloud as it started, with no faults and an empty log."""
        self._control("POST", "reset")

    def requests(self):
        """The method and the path, with its query, of each request by others."""
        return [tuple(request) for request in self._control("GET", "requests")]

    def forget_requests(self):
        self._control("DELETE", "requests")

    def throttle(self, count):
        """Answers that many requests with 429 and `Retry-After: 1`."""
        self._set(throttled_requests=count)

    def hide(self, *server_ids):
        """Leaves these servers, and no others, out of lists, as a cell that is down does."""
        self._set(hidden_servers=server_ids)

    def fail_next_spawn(self):
        """Creating, rebuilding and resizing each spawn a guest."""
        self._set(failed_spawns=1)

    def power_off_after_next_resize(self):
        self._set(dead_resizes=1)

    def confirm_resizes(self, is_on=True):
        """At once, as `resize_confirm_window` does after a while."""
        self._set(confirms_resizes=is_on)

    def _all(self, path, key):
        while path:
            page = self.call("GET", path)
            yield from page[key]
            following = (link["href"] for link in page.get(f"{key}_links", []) if link["rel"] == "next")
            path = next(following, "").removeprefix(self._url)

    def _set(self, **faults):
        self._control("POST", "faults", faults)

    def _control(self, method, name, body=None):
        return self._send(method, httpx.URL(self._url).join(f"/lab/{name}"), body)

    def _send(self, method, url, body, headers=None):
        response = self._client.request(method, url, json=body, headers=headers)
        if response.is_error:
            message = f"{method} {url}: {response.status_code} {response.text}"
            raise httpx.HTTPStatusError(message, request=response.request, response=response)
        return response.json() if response.content else None
