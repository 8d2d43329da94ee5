"""What the core viewer shows, in report.html and under `corejax label`. Its drawing code is in `static/viewer`."""
