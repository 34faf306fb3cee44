"""Numerical helpers on plain arrays, with axes (z, y, x)."""
