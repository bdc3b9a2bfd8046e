"""How fast we are beside our peers: `make bench`, or `python -m benchmarks.speed --help`."""

import sys
from pathlib import Path

# Filled by benchmarks/install-peers.
PEERS = Path(__file__).resolve().parents[2] / ".tools" / "peers"

# Last, so that nothing that the peers depend on takes the place of a package of ours.
sys.path.append(str(PEERS / "python"))
