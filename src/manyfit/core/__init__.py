"""Data, results, linear algebra and the one reweighting loop."""
