"""Makes a test server and its workers read the time from a file. PYTHONPATH loads this module."""

import os
from pathlib import Path

from authz import Authority

_file = Path(os.environ["TEST_CLOCK_FILE"])
Authority.__init__.__kwdefaults__["clock"] = lambda: float(_file.read_text())
