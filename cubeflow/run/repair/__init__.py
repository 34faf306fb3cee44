"""Runs from masks that a user has made or mended."""
