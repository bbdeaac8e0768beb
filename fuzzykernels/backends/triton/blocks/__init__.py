"""The row maths and tile access that kernels are built from."""
