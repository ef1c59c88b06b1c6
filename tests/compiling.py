"""Count the programs that JAX compiles."""

from contextlib import contextmanager

import jax


@contextmanager
def compilations():
    seen = []

    def note(event, *_, **__):
        seen.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(note)
    yield seen
    jax.monitoring.unregister_event_duration_listener(note)
