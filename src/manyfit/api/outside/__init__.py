"""Estimates that were made elsewhere, read into the form that a study keeps."""
