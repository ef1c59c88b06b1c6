"""Covariances, intervals, tests and diagnostics, each a pure function of one fit."""
