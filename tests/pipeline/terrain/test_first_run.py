"""pysheds compiles its fill on first use, and keeps the parts in a cache that all processes share."""

import subprocess
import sys

# The fill is compiled anew, while its parts may come from the cache: as after a first run that was cut short.
FILL_WITHOUT_ITS_OWN_CACHE = """
import numba, numpy as np
from pysheds import _sgrid
from pipeline.terrain import routing
_sgrid._priority_flood = _sgrid.pfwrapper(numba.njit(_sgrid._priority_flood.__wrapped__.py_func))
print(routing._fill(np.pad([[1.0]], 1, constant_values=5))[1, 1])
"""
CACHE_THE_GENERATOR = "from pysheds._sgrid import count; count()"


def test_a_half_filled_cache_does_not_break_the_fill():
    subprocess.run([sys.executable, "-c", CACHE_THE_GENERATOR], check=True)
    done = subprocess.run([sys.executable, "-c", FILL_WITHOUT_ITS_OWN_CACHE], capture_output=True, text=True)
    assert done.stdout.strip() == "5.0", done.stderr[-500:]
