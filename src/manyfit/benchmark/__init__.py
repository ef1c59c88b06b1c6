"""Measuring the engine on the hardware at hand."""
