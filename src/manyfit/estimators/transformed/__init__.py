"""Linear models for a transformed response."""
