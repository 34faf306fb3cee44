"""SELFI's reversible-jump sampler of a marked point process, on plain arrays."""
