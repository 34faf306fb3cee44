"""Reading and writing cubes and tables."""
