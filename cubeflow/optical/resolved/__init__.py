"""Nebulae, arcs and galaxies that are larger than the seeing: their masks, fluxes and parts."""
