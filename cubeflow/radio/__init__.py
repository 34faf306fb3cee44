"""Finding and measuring galaxies in radio cubes."""
