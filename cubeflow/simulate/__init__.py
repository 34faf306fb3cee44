"""Cubes with known truth."""
