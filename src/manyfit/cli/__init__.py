"""The ``manyfit`` command. Commands import what they need when they run, to start quickly."""

import gc
import io
import os
import sys
import warnings
from typing import Annotated, Any

import jax
import platformdirs
import typer

from manyfit import __version__
from manyfit.cli import bench, fit, study

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for module in (study, fit, bench):
    module.register(app)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"manyfit {__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Fit a regression to millions of data sets at once."""


def _keep_compiled_code() -> None:
    """Compiling dominates small jobs, so the command keeps its programs in a per-user folder."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        folder = os.environ.get("MANYFIT_CACHE_DIR") or platformdirs.user_cache_dir("manyfit")
        jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"Warning: {message}", file=sys.stderr)


def main() -> None:
    """Run the command. A user's mistake is a ValueError or an OSError, and gets no traceback."""
    _keep_compiled_code()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a narrow locale must not lose a run
    # Importing and tracing make millions of objects that live to the end. Looking for cycles among
    # them less often saves a tenth of a short command.
    gc.freeze()
    gc.set_threshold(100_000)
    warnings.showwarning = _show_warning
    try:
        app()
    except (ValueError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
