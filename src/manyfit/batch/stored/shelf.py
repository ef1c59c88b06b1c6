"""The private, bounded folder of programs. What goes wrong there costs only time."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import xxhash

from manyfit.batch.files import prepare, publish
from manyfit.batch.folders import cache_folder
from manyfit.core.checks import check_choice

MOST_BYTES = 2**30  # about a thousand programs
_SUFFIX = ".program"
_CHECKSUM_BYTES = 16


def enabled() -> bool:
    setting = os.environ.get("MANYFIT_CACHE", "on").lower()
    check_choice("MANYFIT_CACHE", setting, ["on", "off"])
    return setting == "on"


def folder() -> Path:
    return cache_folder() / "programs"


def _is_private() -> bool:
    """A program is code, so nobody else may have been able to write it."""
    status = folder().stat()
    return sys.platform == "win32" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def read(key: str) -> bytes | None:
    """None if the entry is missing or damaged."""
    path = folder() / f"{key}{_SUFFIX}"
    try:
        whole = path.read_bytes() if _is_private() else b""
    except OSError:
        return None
    checksum, content = whole[:_CHECKSUM_BYTES], whole[_CHECKSUM_BYTES:]
    with suppress(OSError):
        os.utime(path)  # the least recently used go first
    return content if checksum == xxhash.xxh3_128_digest(key.encode() + content) else None


def write(key: str, content: bytes) -> None:
    with suppress(OSError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_private():
            prepare(folder())
            whole = xxhash.xxh3_128_digest(key.encode() + content) + content
            publish(folder(), folder() / f"{key}{_SUFFIX}", whole, replace=True)
            trim(MOST_BYTES)


def entries() -> dict[Path, os.stat_result]:
    """The most recently used first."""
    found = {}
    for path in folder().glob(f"*{_SUFFIX}"):
        with suppress(FileNotFoundError):  # another process has just removed it
            found[path] = path.stat()
    return dict(sorted(found.items(), key=lambda entry: -entry[1].st_mtime))


def trim(most_bytes: int) -> None:
    for path, status in entries().items():
        most_bytes -= status.st_size
        if most_bytes < 0:
            path.unlink(missing_ok=True)
