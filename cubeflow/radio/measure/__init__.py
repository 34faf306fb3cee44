"""The positions, fluxes, widths and shapes of radio sources."""
