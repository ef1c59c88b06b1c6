"""Ways around faults and limits of JAX and of the system, each with the versions that need it."""
