"""The Zarr store."""
