"""Photographs that hold several rows of core."""
