"""The part of a cube to search, and the voxels to leave out."""
