"""Everything that touches X."""
