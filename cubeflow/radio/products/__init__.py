"""A radio source's maps, spectra, slices and cubelet."""
