"""`python -m corejax`."""

from corejax.app.cli import main

main()
