"""SELFI's sampler as operations: the white-light objects, the line emitters, and what is kept of them."""
