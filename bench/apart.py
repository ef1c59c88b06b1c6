"""Time and memory of one call, in a process of its own. The memory is read from Linux's /proc."""

import ctypes
import gc
import json
import subprocess
import sys
import timeit
from pathlib import Path
from typing import NamedTuple


class Measured(NamedTuple):
    answer: list
    seconds: float  # the best of the warm calls
    peak: float  # MB: of the whole process, with its imports, data and compiling
    added: float  # MB: the most that a warm call holds at once


def _megabytes(name):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(name)) * 1024 / 1e6


def measure(call, repeats=7):
    """In the new process: print what ``apart`` reads."""
    answer = call().tolist()
    seconds = min(timeit.repeat(call, number=1, repeat=repeats))
    peak = _megabytes("VmHWM")
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse freed memory unseen
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again
    before = _megabytes("VmRSS")
    call()
    print(json.dumps(Measured(answer, seconds, peak, _megabytes("VmHWM") - before)))


def apart(script, *arguments):
    command = [sys.executable, script, *map(str, arguments)]
    return Measured(*json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))
