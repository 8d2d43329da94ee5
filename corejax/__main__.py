"""`python -m corejax`."""

from corejax.cli import main

main()
