"""A page of photographs by slide, each with the classes of its parts."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
from PIL import Image

from corejax.app.pages.page import render
from corejax.petro.parts import PartMap
from corejax.plots.colours import class_colours
from corejax.plots.pictures import picture

_SHOWN_PX = (360, 360)


def _shown(part_map: PartMap) -> dict[str, Any]:
    image = Image.fromarray(part_map.pixels)
    image.thumbnail(_SHOWN_PX)
    return {"picture": picture(image), "tiles": part_map.logits.argmax(2).tolist()}


def part_maps_page(photos: pd.DataFrame, verdicts: pd.DataFrame, maps: Iterable[PartMap], classes: list[str]) -> str:
    """`photos` has image, label, confidence and slide, and a map each. `verdicts` is from `slide_verdicts`."""
    by_slide = photos.assign(map=list(map(_shown, maps))).groupby("slide")
    slides = [(row, list(by_slide.get_group(row.slide).itertuples())) for row in verdicts.itertuples()]
    colours = class_colours(len(classes))
    return render("part_maps.html", title="Slides and their parts", slides=slides, classes=classes, colours=colours)
