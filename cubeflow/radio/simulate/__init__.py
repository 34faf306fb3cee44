"""Radio cubes with known truth."""
