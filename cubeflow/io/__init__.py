"""FITS files and Zarr stores."""
