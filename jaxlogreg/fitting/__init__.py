"""The public functions: from what callers pass to arrays, and back."""
