"""Predictions from a fit's estimates alone, with NumPy; and the file that stores them."""
