"""The graph of similar images, and the labels and clusters that are found on it."""
