"""A file per loss: its checks, its docs, and its call to the reference or the fused kernels."""
