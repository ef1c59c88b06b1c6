"""The contract that every estimator keeps, and a folder for each kind of method."""
