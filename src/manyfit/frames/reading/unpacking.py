"""A file's text, through any compression, and the limit on how far a file may expand."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from pathlib import Path
from typing import Any

import pyarrow as pa

_ALWAYS_ALLOWED = 2**25  # bytes
_MOST_EXPANSION = 100  # tables of measurements compress by a factor of 2 to 20
_BLOCK = 2**20


def check_expansion(path: Path, size: int) -> None:
    if size > max(_ALWAYS_ALLOWED, _MOST_EXPANSION * path.stat().st_size):
        raise ValueError(
            f"{path} expands to more than {_ALWAYS_ALLOWED >> 20} MiB and {_MOST_EXPANSION} times "
            "its size. If that is right, unpack it or save it as plain CSV first."
        )


def _only_member(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
        if len(names := [name for name in names if not name.endswith("/")]) != 1:
            raise ValueError(f"{path} holds {len(names)} files. Unpack the one to be read.")
        return archive.open(names[0])


_UNPACK: dict[str, Any] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
    ".zip": _only_member,
}


def read_text(path: Path, encoding: str) -> bytes:
    """The text in UTF-8, which is what Arrow reads."""
    unpack, result = _UNPACK.get(path.suffix.lower()), io.BytesIO()
    try:
        with unpack(path) if unpack else path.open("rb") as stream:
            text = io.TextIOWrapper(stream, encoding)
            while block := text.read(_BLOCK):
                result.write(block.encode())
                if unpack:
                    check_expansion(path, result.tell())
    except LookupError:
        raise ValueError(f"Unknown encoding {encoding!r}.") from None
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding} text. Save it as CSV in UTF-8, or name its encoding, as in "
            "--encoding cp1252 or --encoding utf-16. Other formats are known by the end of their "
            "name, such as .parquet, .xlsx, .dta or .csv.gz."
        ) from None
    # zipfile raises a RuntimeError for a password, or for a method that it lacks.
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as e:
        if not unpack:
            raise
        raise ValueError(f"{path} cannot be unpacked: {e}") from None
    return result.getvalue().removeprefix("\ufeff".encode())
