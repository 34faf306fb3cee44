"""CASA's images, which are folders."""
