"""Timing and reporting shared by the benchmarks."""

from manyfit.benchmark.workload import seconds

__all__ = ["report", "seconds"]


def report(work, measured, target=None, at_most=False):
    """Print a measured ratio beside its target."""
    verdict = ""
    if target is not None:
        met = measured <= target if at_most else measured >= target
        verdict = f"target {'≤' if at_most else '≥'} {target:g}×  {'met' if met else 'MISSED'}"
    print(f"{work:<64}{measured:>9,.2f}×  {verdict}", flush=True)
