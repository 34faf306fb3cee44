"""Cube conventions, coordinates, units, the noise model and the catalogue's schema."""
