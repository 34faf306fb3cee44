"""FITS cubes, read and written a tile at a time."""
