"""Designs, the one loop and its steps, and the simplex method."""
