import os
import subprocess
import sys

import pytest

from qspt.core import onednn

NEW_LENGTHS = """
import psutil, torch
from qspt.core.allocator import release_freed_memory
from qspt.core.onednn import use_onednn

use_onednn(layer := torch.nn.Conv1d(32, 32, 7))
for lengths in (range(1000, 1300), range(1300, 1900)):
    with torch.inference_mode():
        for length in lengths:
            layer(torch.zeros(1, 32, length))
    release_freed_memory()
    print(psutil.Process().memory_info().rss)
"""


@pytest.mark.skipif(not onednn.AVAILABLE or sys.platform != "linux", reason="needs oneDNN and glibc")
def test_ever_new_lengths_do_not_add_to_memory():
    """With torch's own setting, these add 18 MB. oneDNN's shared cache, which fills sooner, is left out."""
    env = {name: value for name, value in os.environ.items() if name != "LRU_CACHE_CAPACITY"}
    env["ONEDNN_PRIMITIVE_CACHE_CAPACITY"] = "0"
    done = subprocess.run([sys.executable, "-c", NEW_LENGTHS], env=env, capture_output=True, check=True)
    before, after = map(int, done.stdout.split())
    assert after - before < 5e6
