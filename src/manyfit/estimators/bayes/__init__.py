"""Bayes-weighted fits."""
