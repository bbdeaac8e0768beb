"""The Triton kernels, a file for each pass."""
