"""Tell a program that was compiled from one that came out of JAX's own cache on disk.

On JAX 0.10 to 0.12 the second kind can be serialised and loaded, but has then lost its kernels.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from typing import Any

import jax

_ASKED, _FOUND = (
    f"/jax/compilation_cache/{event}" for event in ("compile_requests_use_cache", "cache_hits")
)
_events: ContextVar[list[str] | None] = ContextVar("events", default=None)


def with_origin(compile_it: Callable[[], Any]) -> tuple[Any, bool]:
    """The program, and whether it is sure to be new."""
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        return compile_it(), True
    _listen()
    token = _events.set(events := list[str]())
    try:
        program = compile_it()
    finally:
        _events.reset(token)
    # Tracing may compile small programs of its own first.
    return program, [event for event in events if event in (_ASKED, _FOUND)][-1:] == [_ASKED]


@cache
def _listen() -> None:
    def note(event: str, **_: Any) -> None:
        if (events := _events.get()) is not None:
            events.append(event)

    jax.monitoring.register_event_listener(note)
