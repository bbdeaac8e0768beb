"""What votes and images together say of each image, and of each annotator."""
