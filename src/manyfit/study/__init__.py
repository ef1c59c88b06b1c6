"""Simulation studies: grids, measures, the runner and the store."""
