"""An optical source's images, spectrum and cubelet."""
