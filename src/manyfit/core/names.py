"""The names by which study files and the command line know a class."""

import re


def snake_case(name: str) -> str:
    """``GLMRidge`` is ``glm_ridge``."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def folded(name: object) -> str:
    """Letter case, hyphens and underscores do not tell names apart."""
    return str(name).lower().replace("-", "").replace("_", "")
