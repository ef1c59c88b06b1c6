"""Formulas, data frames and files."""
