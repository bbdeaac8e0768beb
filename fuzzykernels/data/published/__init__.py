"""Published data sets: their downloads and binary formats."""
