"""The continuum and the zero level of a radio cube."""
