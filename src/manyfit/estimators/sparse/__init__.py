"""Fits on a few of many columns."""
