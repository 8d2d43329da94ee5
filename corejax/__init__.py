"""Core scans and a few labels to a centimetre-scale downhole log.

Each command is one function here, as in `corejax.run("sections.csv", "labels.csv", "out")`. The library that they are
built on is in the subpackages.
"""

import lazy_loader

from corejax.version import VERSION as __version__  # noqa: F401

# __init__.pyi lists the public names. Each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
