"""Refuse to run in a forked copy of a process that has started JAX, where it would hang."""

import os
import sys

_threads_lost = False


def _note_fork() -> None:
    global _threads_lost
    # JAX 0.10 to 0.12 have no public way to ask this without starting the backend.
    bridge = sys.modules.get("jax._src.xla_bridge")
    _threads_lost = bridge is not None and bridge.backends_are_initialized()


def watch_for_forks() -> None:
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=_note_fork)


def check_not_forked() -> None:
    if _threads_lost:
        raise RuntimeError(
            "This process was forked after JAX had started, and JAX's threads do not survive a "
            'fork. Start workers with multiprocessing.get_context("spawn"). Or give manyfit all '
            "the data sets as one batch, which already uses every core."
        )
