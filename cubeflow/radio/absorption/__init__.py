"""Absorption lines against continuum sources."""
