"""Timing and reporting shared by the benchmarks."""

import statistics
import time


def seconds(work, repeats=5):
    """The median time of ``work()``, after one call that is not counted because it may compile."""
    work()
    times = []
    for _ in range(repeats):
        begin = time.perf_counter()
        work()
        times.append(time.perf_counter() - begin)
    return statistics.median(times)


def report(work, measured, target=None, at_most=False):
    """Print a measured ratio beside its target."""
    verdict = ""
    if target is not None:
        met = measured <= target if at_most else measured >= target
        verdict = f"target {'≤' if at_most else '≥'} {target:g}×  {'met' if met else 'MISSED'}"
    print(f"{work:<62}{measured:>9,.2f}×  {verdict}", flush=True)
