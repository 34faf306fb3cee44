"""Taking the continuum, the sky residuals and the stars out of an optical cube."""
