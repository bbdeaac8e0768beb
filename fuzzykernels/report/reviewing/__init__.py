"""Turns the decisions that a report exported into a label file."""
