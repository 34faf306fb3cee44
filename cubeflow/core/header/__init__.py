"""From a FITS header, as any pipeline wrote it, to coordinates, a beam and a unit."""
