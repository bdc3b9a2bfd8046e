"""Prints the reason that the server at the given address gives for CHECK."""

import json
import sys

from authz.client import Client

CHECK = {"token": "acme", "gateway": "acme", "capability": "llm:chat", "provider": "a"}

if __name__ == "__main__":
    with Client(sys.argv[1]) as client:
        print(json.dumps(client.check(**CHECK).reason))
