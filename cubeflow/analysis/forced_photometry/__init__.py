"""Fluxes and upper limits at given places, whether or not anything was found there."""
