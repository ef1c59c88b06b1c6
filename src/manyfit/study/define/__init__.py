"""What a study is: its grid, its settings, and a checked program for each cell."""
