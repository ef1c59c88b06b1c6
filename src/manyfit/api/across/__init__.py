"""What the data sets of a batch say about one another."""
