"""One training step: eager, replayed as a CUDA graph, or under DDP."""
