"""Where results are kept: in memory, in checkpoints or in a folder."""
