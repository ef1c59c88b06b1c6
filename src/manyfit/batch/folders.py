"""Where a user's compiled programs and checkpoints are kept."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return Path(os.environ.get("MANYFIT_CACHE_DIR") or platformdirs.user_cache_dir("manyfit"))
