"""Image-classification sets of tensorflow-datasets, read through Grain without TensorFlow."""

import io
from dataclasses import dataclass, field
from typing import Any

import grain
import pandas as pd

from corejax.data.pipelines import prefetched
from corejax.errors import CorejaxError


@dataclass(frozen=True)
class Record:
    """One encoded image of a set. It opens like a file."""

    name: str
    index: int
    images: grain.MapDataset = field(compare=False)

    def open(self, mode: str = "rb") -> io.BytesIO:
        return io.BytesIO(self.images[self.index])

    def __str__(self) -> str:
        return self.name


def _builder(name: str) -> Any:
    try:
        import tensorflow_datasets as tfds
    except ImportError:
        raise CorejaxError(f"tfds:{name} needs tensorflow-datasets; install corejax with its [tfds] extra") from None
    try:
        builder = tfds.builder(name, file_format="array_record")
        if not builder.is_prepared():
            builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    except Exception as error:  # each set's own download code may raise anything
        raise CorejaxError(
            f"tfds:{name} cannot be loaded ({str(error).strip().splitlines()[0]}); check its name and your connection"
        ) from error
    return builder


def open_dataset(name: str) -> tuple[pd.DataFrame, list[Any]]:
    """A row (image, label, group, split, where) and a `Record` for each labelled example."""
    builder = _builder(name)
    from tensorflow_datasets import decode, features

    found = [
        [key for key, feature in builder.info.features.items() if isinstance(feature, kind)]
        for kind in (features.Image, features.ClassLabel)
    ]
    if not all(found):
        raise CorejaxError(f"tfds:{name} has no image with a class label; choose an image-classification set")
    image, label = (usual if usual in keys else keys[0] for keys, usual in zip(found, ("image", "label"), strict=True))
    rows, records = [], []
    for split in builder.info.splits:
        examples = grain.MapDataset.source(builder.as_data_source(split=split, decoders={image: decode.SkipDecoding()}))
        images = examples.map(lambda example: example[image])
        for index, class_id in enumerate(prefetched(examples.map(lambda example: int(example[label])))):
            if class_id >= 0:  # a competition's test set has none
                records.append(Record(f"{split}/{index}", index, images))
                rows.append(
                    {"image": records[-1].name, "label": builder.info.features[label].int2str(class_id), "split": split}
                )
    return pd.DataFrame(rows).assign(group="", where=f"tfds:{name}: "), records
