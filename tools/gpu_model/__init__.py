"""Calculates the speed of the GPU kernels on an H100 from their machine code, with no GPU."""
