"""One catalogue from several cubes."""
