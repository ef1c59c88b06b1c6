"""Scenarios and estimators in ordinary Python. Worker processes import this, so it needs no JAX."""
