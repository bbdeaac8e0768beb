"""Image sets for the trainers: readers, generated sets, splits and augmentation. Not public."""
