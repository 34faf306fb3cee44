"""A run's folder: writing it, opening it again, and keeping it safe."""
