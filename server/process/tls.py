"""TLS for both gRPC and HTTP. With a client CA, callers must present a client certificate."""

import ssl
from pathlib import Path
from typing import NamedTuple

import grpc

from authz import FailedPrecondition


class Tls(NamedTuple):
    cert: Path
    key: Path
    client_ca: Path | None

    def context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            # Without a password, OpenSSL would prompt for one if the key is encrypted.
            context.load_cert_chain(self.cert, self.key, password="")
        except OSError:
            raise FailedPrecondition(
                f"{self.cert} and {self.key} are not a PEM certificate and its unencrypted key"
            ) from None
        if self.client_ca:
            context.verify_mode = ssl.CERT_REQUIRED
            try:
                context.load_verify_locations(self.client_ca)
            except OSError:
                raise FailedPrecondition(f"{self.client_ca} contains no PEM certificate") from None
        return context

    def credentials(self) -> grpc.ServerCredentials:
        return grpc.ssl_server_credentials(
            [(self.key.read_bytes(), self.cert.read_bytes())],
            root_certificates=self.client_ca.read_bytes() if self.client_ca else None,
            require_client_auth=self.client_ca is not None,
        )
