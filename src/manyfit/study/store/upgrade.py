"""From format 1 to format 2, in place.

Each file is replaced whole, and only by one that has been read back and holds the same numbers.
Either version of a file can be read, so a folder is sound wherever this stops. Its manifest says
version 2 only afterwards, and until then every run takes the work up again.
"""

from pathlib import Path

import numpy as np

from manyfit.batch.files import publish
from manyfit.study.store import parquet
from manyfit.study.store.folder import Folder
from manyfit.study.store.manifest import Manifest


def upgrade(root: Path, stored: Manifest) -> None:
    folder = Folder(root, stored.inference, stored.estimates)
    for kind in "estimates", "checks":
        for path in sorted(root.glob(f"{kind}/*/*.parquet")):
            name = path.relative_to(root).as_posix()
            if (content := folder.content(name)) and folder.outdated(name):
                publish(root, path, _repacked(name, content), replace=True)
    for cell in stored.held.values():
        folder.renew_summaries(cell)


def _repacked(name: str, content: bytes) -> bytes:
    before = parquet.unpack_estimates(content)
    repacked = parquet.pack_estimates(name, *parquet.labels(content), before)
    after = parquet.unpack_estimates(repacked).arrays
    if not all(np.array_equal(old, after[k], equal_nan=True) for k, old in before.arrays.items()):
        raise ValueError(f"{name} cannot be converted exactly, so it has been left as it is.")
    return repacked
