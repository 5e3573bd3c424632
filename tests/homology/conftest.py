import threading
from http.server import HTTPServer

import pytest


@pytest.fixture
def start_server():
    """Return a function that serves a handler on loopback until the test ends."""
    servers = []

    def start(handler):
        server = HTTPServer(("127.0.0.1", 0), handler)
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
