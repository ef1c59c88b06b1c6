"""Elementary functions, distributions, samplers, order statistics and tolerances."""
