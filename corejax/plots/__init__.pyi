from .colours import class_colours
from .figures import group_figure, style
from .pictures import filter_grid, mosaic

__all__ = ["class_colours", "filter_grid", "group_figure", "mosaic", "style"]
