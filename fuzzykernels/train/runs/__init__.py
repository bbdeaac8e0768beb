"""The run folder, its formats and their migration."""
