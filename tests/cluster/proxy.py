"""An unreliable network, between a test's commands and its own servers on loopback."""

import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress
from select import select

LOST = b""


@contextmanager
def proxy(port, meddle, seconds=0.0):
    """Yields its URL. Each reply comes so much later, and `meddle(request)` may give another one, or LOST."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
                request = b""
                while True:
                    source = select([self.request, server], [], [])[0][0]
                    if not (content := source.recv(2**16)):
                        return
                    if source is self.request:
                        request = request or content
                        server.sendall(content)
                        continue
                    if request and not content.startswith(b"HTTP/1.1 100"):  # The reply begins.
                        time.sleep(seconds)
                        if (other := meddle(request)) is not None:
                            return self.request.sendall(other)
                        request = b""
                    self.request.sendall(content)

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads, block_on_close, request_queue_size = True, False, 128

    with Server(("127.0.0.1", 0), Relay) as listening:
        threading.Thread(target=listening.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{listening.server_address[1]}"
        listening.shutdown()
