"""Listens only once the cloud is ready."""

import socketserver
import sys
from wsgiref import simple_server

from lab.nova_api.cloud import Cloud
from lab.nova_api.front import Front


class Server(socketserver.ThreadingMixIn, simple_server.WSGIServer):
    daemon_threads = True
    request_queue_size = 128


class Handler(simple_server.WSGIRequestHandler):
    disable_nagle_algorithm = True

    def log_request(self, *_):
        """The control keeps the log."""


if __name__ == "__main__":
    cloud = Cloud()
    cloud.setUp()
    front = Front(cloud)
    front.furnish()
    simple_server.make_server("127.0.0.1", int(sys.argv[1]), front, Server, Handler).serve_forever()
