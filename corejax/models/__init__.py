"""Flax modules and their weights."""
