"""The point spread function of an optical cube."""
