"""The model: families, parameters and the objective, on plain arrays."""
