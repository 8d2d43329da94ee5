"""The stages on a run folder. They are exported from `corejax` itself."""
