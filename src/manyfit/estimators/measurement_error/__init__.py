"""Fits on covariates measured with error."""
