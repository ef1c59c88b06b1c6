"""The bootstrap, the jackknife and permutations."""
