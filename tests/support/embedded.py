"""The server's doors on real sockets, in the test's own process, where they start in no time."""

from array import array
from contextlib import ExitStack

from authz import Authority
from authz_server.addresses import Address
from authz_server.callers import Gate
from authz_server.desk import Desk
from authz_server.journal import Journal
from authz_server.metrics import ROW_LENGTH, Metrics
from authz_server.rest.door import HttpDoor
from authz_server.rpc.door import GrpcDoor
from authz_server.settings import Settings


class Embedded(ExitStack):
    def __init__(self, db, *, keys=None, http=False, **options):
        super().__init__()
        anywhere = Address("127.0.0.1", 0)
        settings = Settings(anywhere, anywhere, db, None, None, keys, None, 1, 90, False).checked()
        self.address, self.url = str(settings.listen), f"http://{settings.http}"
        self.authority = self.enter_context(Authority(db, **options))
        metrics = Metrics(array("d", [0] * ROW_LENGTH), 0)
        self.desk = Desk(self.authority, Gate(keys), Journal(), metrics, settings)
        self.callback(GrpcDoor(self.desk, settings).stop, 0)
        if http:
            self.callback(HttpDoor(self.desk, settings.http, settings).stop, 0)
