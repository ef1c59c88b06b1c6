"""Estimators: each joins parts of ``core`` and ``models``."""
