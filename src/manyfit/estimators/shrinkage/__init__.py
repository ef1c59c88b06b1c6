"""Ridge and other shrunken fits."""
