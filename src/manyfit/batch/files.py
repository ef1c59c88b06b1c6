"""Write files so that a reader sees all of one or nothing, whatever happens to the writer."""

import errno
import os
import time
import uuid
from contextlib import suppress
from pathlib import Path

SCRATCH = ".partial"
_ABANDONED_SECONDS = 3600


def publish(root: Path, path: Path, content: bytes, *, replace: bool = False) -> bool:
    """Return False, having written nothing, if the file is already there.

    A hard link is made only if its name is free, on network file systems too, so writers need no
    lock and a killed one leaves none behind.
    """
    draft = root / SCRATCH / uuid.uuid4().hex
    for folder in (draft.parent, path.parent):
        folder.mkdir(parents=True, exist_ok=True)
    try:
        with open(draft, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if not replace:
            with suppress(OSError):  # the name is taken, or the file system has no hard links
                os.link(draft, path)
                return True
            if path.exists():
                return False
        os.replace(draft, path)
        return True
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(
            error.errno,
            f"There is no room left for {path}. Finished chunks are kept: make room and run the "
            "study again to resume, with summaries only if space is short.",
        ) from None
    finally:
        draft.unlink(missing_ok=True)


def prepare(root: Path) -> None:
    """Find out now whether the folder can be written, and clear what killed writers left."""
    (root / SCRATCH).mkdir(parents=True, exist_ok=True)
    if not os.access(root / SCRATCH, os.W_OK):
        raise PermissionError(errno.EACCES, "The folder cannot be written", str(root))
    for draft in (root / SCRATCH).iterdir():
        with suppress(FileNotFoundError):
            if time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS:
                draft.unlink()
