"""The rows of `bench/compare.py`, and what they share."""
