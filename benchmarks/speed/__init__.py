"""Compares authz's speed with its peers': `make bench`, or `python -m benchmarks.speed --help`."""

import sys
from pathlib import Path

# benchmarks/install-peers fills this folder.
PEERS = Path(__file__).resolve().parents[2] / ".tools" / "peers"

# The folder goes last, so that the peers' dependencies cannot shadow our own packages.
sys.path.append(str(PEERS / "python"))
