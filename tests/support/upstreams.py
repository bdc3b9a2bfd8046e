import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.bodies.append(self._read_body())
        self.server.seen.append(self.headers)
        self.send_response(self.server.status)
        self.send_header("content-length", len(self.server.body))
        self.send_header("x-units-used", 77)
        self.end_headers()
        self.wfile.write(self.server.body)

    do_POST = do_OPTIONS = do_GET

    def _read_body(self):
        if "transfer-encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline().strip() or b"0", 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def log_message(self, *_):
        pass


class Upstream(ThreadingHTTPServer):
    """A service that knows nothing of authz, and remembers the headers and bodies it was sent."""

    status, body = 200, b"x" * 1234

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.seen, self.bodies = [], []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
