"""A user's code is known by what it computes."""
