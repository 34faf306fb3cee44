"""Optical cubes with known truth."""
