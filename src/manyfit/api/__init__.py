"""The objects and functions that users call."""
