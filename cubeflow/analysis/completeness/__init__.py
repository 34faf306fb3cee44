"""What a search misses, from sources that are added to the cube."""
