"""Replications, the jobs that hold them, and the machines that run those."""
