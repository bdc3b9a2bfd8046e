"""Hides grpcio's private module from a test server, as a later grpcio might.

PYTHONPATH loads this module.
"""

import grpc._channel
import grpc._server  # grpcio's own modules keep the references that they take here.

grpc._cython.cygrpc = None
