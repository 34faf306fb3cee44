"""The 2D-1D wavelet transform, and the denoiser that is built on it."""
