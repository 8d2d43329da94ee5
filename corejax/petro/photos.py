"""Labelled photographs: finding them in folders, tables or tensorflow-datasets, and which belong together."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from corejax.data.labels import class_key, unify_spellings
from corejax.errors import CorejaxError, refuse
from corejax.io.files import PathLike, fingerprint
from corejax.io.headers import ColumnChoices
from corejax.io.images import SUFFIXES, ImageFile, ImageSource, inspect_images, list_images
from corejax.io.sheets import WORKBOOKS
from corejax.io.tables import Table, read_table
from corejax.petro.fields import same_field_pairs

_SPLIT_FOLDER = re.compile(r"(?i)(train|training|val|valid|validation|test|testing)|CRC_DX_(TRAIN|TEST)_(.+)")
_GROUP_IN_NAME = r"(TCGA-\w\w-\w{4})|^sample_([^_]+)_"  # a patient of MSI vs MSS; a sample of Sycamore
_MAX_CLASSES = 1000


@dataclass(frozen=True)
class Photos:
    """A checked set of labelled images."""

    sources: Sequence[ImageSource]
    names: list[str]
    classes: list[str]
    class_ids: np.ndarray
    group_ids: np.ndarray  # one slide, lesion or patient; copies of one file are in one group too
    ungrouped: int  # images whose slide is not known
    is_test: np.ndarray  # all False if no test set is given
    aspect: float  # the median of long side over short side
    height_px: int  # the median short side
    fingerprint: str
    notes: tuple[str, ...] = ()
    slides: Sequence[str] = ()  # each image's group by name, or ""


def _paths_in(table: Table, cells: pd.Series) -> list[Path]:
    """An image may be named without its folder or its suffix, as in HAM10000."""
    paths, by_name = {row: table.image_path(cell) for row, cell in cells.items()}, defaultdict(list)
    if missing := [row for row, path in paths.items() if not path.is_file()]:
        for path in list_images(table.path.parent):
            for name in {path.name.casefold(), path.stem.casefold()}:
                by_name[name].append(path)
    for row in missing:
        found = by_name[cells[row].casefold()]
        if len(found) > 1 and len({path.read_bytes() for path in found}) > 1:
            raise CorejaxError(f"{table.at(row)}: {found[0]} and {found[1]} could each be meant; give the folder too")
        paths[row] = found[0] if found else paths[row]
    return list(paths.values())


def _from_table(table: Table) -> pd.DataFrame:
    rows = table.read(["image", "label"], ["group", "split"])
    unknown = rows.split[(rows.split != "") & ~rows.split.map(lambda word: bool(_SPLIT_FOLDER.fullmatch(word)))]
    refuse([f"{table.at(row)}: split is {word!r}; write train, val or test" for row, word in unknown.items()])
    rows = rows.assign(path=_paths_in(table, rows.image), where=[f"{table.at(row)}: " for row in rows.index])
    return rows.sort_values(
        ["path", "label"], ignore_index=True
    )  # as folders are listed: row order must not move a fold


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not path.name.startswith((".", "__MACOSX")))


def _class_folders(folder: Path) -> list[tuple[Path, str, str]]:
    """Each class's folder, name and split. Our own run folders are no classes."""
    children = [child for child in _subfolders(folder) if not (child / "run.json").exists()]
    if not any(_SPLIT_FOLDER.fullmatch(child.name) for child in children):
        if len(children) == 1 and _subfolders(children[0]):  # as archives unpack
            return _class_folders(children[0])
        return [(child, child.name, "") for child in children]
    found: list[tuple[Path, str, str]] = []
    for child in children:
        if not (match := _SPLIT_FOLDER.fullmatch(child.name)):
            raise CorejaxError(f"{child} lies beside train and test folders; move it into one of them, or away")
        found += [(child, match[3], match[2])] if match[3] else [(c, c.name, match[1]) for c in _subfolders(child)]
    return found


def _groups_listed_in(folder: Path, columns: ColumnChoices) -> dict[Path, str]:
    """The groups in any table of images and groups that lies beside the class folders."""
    groups: dict[Path, str] = {}
    for path in sorted(path for path in folder.glob("[!.~]*") if path.suffix.lower() in (".csv", *WORKBOOKS)):
        try:
            table = read_table(path, columns)
        except CorejaxError:
            continue  # some other table
        if table.has("image", "group"):
            rows = table.read(["image"], ["group"])
            paths = _paths_in(table, rows.image)
            if not any(path.is_file() for path in paths):
                raise CorejaxError(
                    f"{table.path} gives groups, but names none of the images beside it; correct or move it"
                )
            groups |= dict(zip(paths, rows.group, strict=True))
    return groups


def _from_folders(folder: Path, columns: ColumnChoices, by_subfolder: bool) -> pd.DataFrame:
    listed, rows, empty = _groups_listed_in(folder, columns), [], []
    if columns and not listed:
        raise CorejaxError(f"{folder} has no table of images with the headings in `columns`; correct them")
    for class_folder, label, split in _class_folders(folder):
        paths = list_images(class_folder)
        empty += [] if paths else [f"{class_folder}: this class has no images; add some, or remove the folder"]
        for path in paths:
            *sample, _ = path.relative_to(class_folder).parts
            group = listed.get(path) or (sample[0] if sample and by_subfolder else "")
            rows.append(
                {
                    "image": path.relative_to(folder).as_posix(),
                    "path": path,
                    "label": label,
                    "group": group,
                    "split": split,
                    "where": "",
                }
            )
    refuse(empty)
    if not rows:
        raise CorejaxError(
            f"{folder} has no class folders; put each class's images in a folder, or give a table of image,label"
        )
    found = pd.DataFrame(rows)
    subfolders = set(found.groupby("label").group.agg(frozenset))
    if (
        not listed
        and found.label.nunique() > 1
        and len(subfolders) == 1
        and 2 <= len(names := sorted(*subfolders)) <= 4
    ):
        raise CorejaxError(
            f"{folder}: every class has the folders {', '.join(names)}, which seem not to be slides;"
            " name the slides with `group_pattern`, or in a table of image,label,group"
        )
    return found


def _group_in_name(name: str, pattern: str) -> str:
    try:
        match = re.search(pattern, name.rpartition("/")[2])
    except re.error as error:
        raise CorejaxError(f"`group_pattern` is not a regular expression ({error}); correct it") from None
    return next(filter(None, match.groups()), match[0]) if match else ""


def _groups_in_names(names: pd.Series, pattern: str | None) -> pd.Series:
    return names.map(lambda name: _group_in_name(name, pattern or _GROUP_IN_NAME))


def _connected(pairs: np.ndarray, *keys: pd.Series) -> np.ndarray:
    """Rows that are a pair, or share any key that is not empty, get the same number."""
    rows = np.arange(len(keys[0]))
    firsts = [np.where(key == "", rows, pd.Series(rows).groupby(key.to_numpy()).transform("first")) for key in keys]
    ends = np.vstack([pairs, *(np.column_stack([rows, first]) for first in firsts)])
    links = coo_array((np.ones(len(ends)), tuple(ends.T)), (len(rows),) * 2)
    return connected_components(links, directed=False)[1]


def _checked(rows: pd.DataFrame, sources: Sequence[ImageSource], files: list[ImageFile], origin: object) -> Photos:
    labels = unify_spellings(rows.label)
    classes, is_test = (
        sorted(labels.unique(), key=class_key),
        rows.split.str.lower().str.startswith("test").to_numpy(bool),
    )
    if not 2 <= len(classes) <= _MAX_CLASSES:
        raise CorejaxError(f"{origin} has {len(classes)} class(es); give 2 to {_MAX_CLASSES:,}")
    refuse(
        [
            f"{origin}: the class {name!r} is only in the test set; add training images of it"
            for name in classes
            if is_test[labels == name].all()
        ]
    )
    contents = pd.Series([file.fingerprint for file in files])
    places = (rows.image + " (" + labels + ")")[labels.groupby(contents).transform("nunique") > 1].groupby(contents)
    refuse([f"{origin}: one file is in several classes, as {' and '.join(same)}; keep one" for _, same in places])
    pairs = np.empty((0, 2), int)
    if (rows.group == "").any():
        pairs = same_field_pairs(sources, files)
    group_ids, class_ids = _connected(pairs, rows.group.str.casefold(), contents), pd.Index(classes).get_indexer(labels)
    columns = [list(column) for column in (rows.image, labels, rows.group, rows.split, contents)]
    key = fingerprint(*columns, *pairs.tolist())
    paired = f"{len(np.unique(pairs)):,} images show the same field as another, as under two polarisations."
    notes = (f"{paired} Each field is kept on one side of every split.",) if len(pairs) else ()
    aspect = float(np.median([max(file.size) / min(file.size) for file in files]))
    photos = Photos(
        sources,
        list(rows.image),
        classes,
        class_ids,
        group_ids,
        int((rows.group == "").sum()),
        is_test,
        aspect,
        int(np.median([min(file.size) for file in files])),
        key,
        notes,
        list(rows.group),
    )
    if len(shared := np.intersect1d(group_ids[is_test], group_ids[~is_test])):
        note = f"The given test set shares {len(shared)} group(s) or identical file(s) with the rest"
        note += ", so all images were split anew."
        return dataclasses.replace(photos, is_test=np.zeros_like(is_test), notes=(*notes, note))
    return photos


def find_photos(images: PathLike, group_pattern: str | None = None, columns: ColumnChoices = None) -> Photos:
    """Read class folders, a table, or `tfds:NAME`, and refuse all unreadable images at once."""
    if str(images).startswith("tfds:"):
        from corejax.data.tfds import open_dataset

        rows, sources = open_dataset(str(images).removeprefix("tfds:"))
    else:
        path = Path(images)
        path = next(iter(sorted(path.glob("HAM10000_metadata*"))), path) if path.is_dir() else path
        rows = (
            _from_folders(path, columns, not group_pattern) if path.is_dir() else _from_table(read_table(path, columns))
        )
        sources = list(rows.path)
    named = _groups_in_names(rows.image, group_pattern)
    if group_pattern and (named == "").all():
        raise CorejaxError(
            f"`group_pattern` matches no file name, such as {rows.image.iloc[0].rpartition('/')[2]!r}; correct it"
        )
    first, second = (named, rows.group) if group_pattern else (rows.group, named)
    rows["group"] = first.where(first != "", second)
    return _checked(rows, sources, _readable(sources, list(rows["where"])), images)


def _readable(sources: Sequence[ImageSource], places: list[str]) -> list[ImageFile]:
    found = list(map(inspect_images(sources).get, sources))
    refuse([f"{place}{file}" for place, file in zip(places, found, strict=True) if isinstance(file, CorejaxError)])
    return [file for file in found if isinstance(file, ImageFile)]


def find_unlabelled(images: Path, group_pattern: str | None = None, columns: ColumnChoices = None) -> pd.DataFrame:
    """image, path and slide of the images in a folder or a table, or of one image. All are readable.

    A slide is known from a table's group column or from the file's name; or else it is the image's subfolder.
    """
    if images.is_dir() or images.suffix.lower() in SUFFIXES:
        paths, root = (list_images(images), images) if images.is_dir() else ([images], images.parent)
        names, places = pd.Series([path.relative_to(root).as_posix() for path in paths], dtype=str), [""] * len(paths)
        listed = _groups_listed_in(images, columns) if images.is_dir() else {}
        given = [listed.get(path, "") for path in paths]
    else:
        table = read_table(images, columns)
        rows = table.read(["image"], ["group"])
        names, paths, given = rows.image, _paths_in(table, rows.image), list(rows.group)
        places = [f"{table.at(row)}: " for row in rows.index]
    if not paths:
        raise CorejaxError(f"{images} holds no images; give a folder of {', '.join(SUFFIXES)} files")
    _readable(paths, places)
    folders = [name.rpartition("/")[0] if images.is_dir() else "" for name in names]
    sources = zip(given, _groups_in_names(names, group_pattern), folders, names, strict=True)
    return pd.DataFrame(
        {"image": list(names), "path": paths, "slide": [next(filter(None, found)) for found in sources]}
    )
