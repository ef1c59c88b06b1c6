"""Values, data, fits, statuses and checks of a caller's arguments."""
