"""Naming emission lines, and grouping them into objects with a redshift."""
