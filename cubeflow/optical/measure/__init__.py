"""The fluxes, spectra and tables of optical sources."""
