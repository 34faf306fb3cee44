"""What every part shares: the cube, its geometry and units, masks, catalogues and errors."""
