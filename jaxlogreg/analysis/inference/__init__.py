"""Standard errors, tests and intervals, and Firth's estimates where the usual ones are infinite."""
