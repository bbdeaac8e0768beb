"""The processes of one run, and their shards of a batch."""
