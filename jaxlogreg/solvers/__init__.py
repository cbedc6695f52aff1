"""The problem, the solvers, and the one driver and stopping rule that they share."""
