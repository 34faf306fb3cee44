"""LiSA's finder: denoising, a test of the null hypothesis, and islands."""
