"""Finding and measuring galaxies in optical cubes."""
