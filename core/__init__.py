"""What every stage shares: errors, settings, run folders and the training loop."""

import os

# Some machines set this to years, to mean "never". Past 24 days, the hub's client can't open a connection.
if (_wait := os.environ.get("HF_HUB_ETAG_TIMEOUT", "")).isdecimal():
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(_wait), 24 * 3600))
