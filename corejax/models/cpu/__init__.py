"""Rewrites of the layers that XLA runs slowly on a CPU. Each is tested against its plain form."""
