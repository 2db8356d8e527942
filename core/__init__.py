"""What every stage shares: errors, settings, run folders and the training loop."""

import os

# Some machines set these to years, to mean "never". Past 24 days, the hub's client can't open a connection.
for _name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
    if os.environ.get(_name, "").isdecimal():
        os.environ[_name] = str(min(int(os.environ[_name]), 24 * 3600))
