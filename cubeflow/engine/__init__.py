"""Tiles, block readers and clusters. This is the only place that builds Dask graphs."""
