"""How large a request may be. A larger one is refused before anything is allocated."""

from contextlib import suppress
from pathlib import Path

MOST_RESAMPLES = 10**7
MOST_DRAWS = 10**5  # of SIMEX, at each level of added noise
MOST_BINS = 10**4
MOST_THREADS = 4096
MOST_DRAWN = 10**8  # rows, or columns, of a simulated data set

_ALWAYS_FITS = 2**27  # bytes: less than JAX itself takes, so ordinary calls ask the system nothing
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_limit() -> int:
    """The bytes this process can have: the machine's, its container's or what ulimit leaves."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no container, or the word "max"
            limits.append(int(Path(path).read_text()))
    if psutil.LINUX:
        process = psutil.Process()
        if (addresses := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            limits.append(max(addresses - process.memory_info().vms, 0))
    return min(limits)


def check_memory(what: str, n_bytes: int) -> None:
    """Refuse ``what``, a phrase such as "A design of 10 rows and 5 columns", if it cannot fit."""
    if n_bytes > _ALWAYS_FITS and n_bytes > (limit := memory_limit()):
        raise ValueError(
            f"{what} needs about {n_bytes / 1e9:,.1f} GB of memory, "
            f"but this process can have at most {limit / 1e9:,.1f} GB."
        )
