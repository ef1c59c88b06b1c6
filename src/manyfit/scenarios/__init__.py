"""Samplers and designs: from a key to a data set and its truth."""
