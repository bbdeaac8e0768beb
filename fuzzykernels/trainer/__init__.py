"""What is behind ``fuzzykernels.train``: settings, methods, steps, the loop and run folders."""
