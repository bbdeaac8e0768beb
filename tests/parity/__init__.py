"""Support for the parity suite in tests/losses. docs/numerics.md describes it."""
