"""From a report's exported decisions to a label file."""
