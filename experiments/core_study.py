"""What the drill-core experiments share: the data, the encoders, the draws of labels, and one result."""

import argparse
import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import corejax
from corejax.classifier import PatchFeatures, fit_model, score
from corejax.core import GABBROS, LINEAR, NOISE, match_labels, read_labels
from corejax.data import Blocks, Labels, assign_folds, class_key
from corejax.io import file_fingerprint, read_table
from corejax.settings import ClassifySettings, FinetuneSettings, IngestSettings, PretrainSettings
from corejax.training import Trained, logits_at, resnet_classifier, train_on_classes, with_class_head
from experiments.results import remembered

METHODS: dict[str, dict[str, Any]] = {
    "AE": {"method": "ae"},
    "LGA": {"method": "lga"},
    "SimCLR": {"method": "simclr"},
    "GeoCLR": {"method": "geoclr"},
    "LGA, shuffled positions": {"method": "lga", "shuffle_positions": True},
    "LGA, student kernel": {"method": "lga", "kernel": "student"},
    "GeoCLR, shuffled positions": {"method": "geoclr", "shuffle_positions": True},
}
PAPER_METHODS = list(METHODS)[:4]
SUPERVISED, DEFAULT = "Supervised", "Our default"
SCORE_GROUPS = {
    "geological": [*GABBROS, "alteration zone", *LINEAR],
    "linear": LINEAR,
    "bulk rock": GABBROS,
    "noise": NOISE,
}
FOLDS = 3
_SCORED_PER_CLASS = 300
_SHORT = {"steps": 500, "input_px": 32}


def parser(description: str | None, of_the_paper: bool = True) -> argparse.ArgumentParser:
    """The options of every drill-core experiment, and those of the paper's."""
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("--sections", type=Path, help="a SECTIONS table (default: a generated hole)")
    options.add_argument("--labels", type=Path, help="its LABELS table")
    options.add_argument(
        "--out", type=Path, default=Path("runs/core"), help="for results; the experiments can share one"
    )
    options.add_argument("--draws", type=int, default=5, help="seeds of the split, the labels and supervised training")
    options.add_argument("--length-m", type=float, default=24, help="of the generated hole")
    options.add_argument("--ignore", action="append", default=[], metavar="CLASS", help="a class to leave out")
    options.add_argument("--margin-m", type=float, default=0, help="leave out this much at both ends of each interval")
    if of_the_paper:
        options.add_argument("--paper", action="store_true", help="its full settings: 224 px, batch 256, 200 epochs")
        options.add_argument("--steps", type=int, help="for each network (default: 500, or the paper's epochs)")
        options.add_argument("--input-px", type=int, help="default: 32, or the paper's")
        options.add_argument("--batch-size", type=int, help="default: 128 images, 32 with labels; or the paper's")
        options.add_argument("--encoders", type=int, default=1, help="seeds of pretraining, which draws take in turn")
        options.add_argument("--group", action="append", default=[], metavar="NAME=CLASS,CLASS", help="may be repeated")
    options.add_argument("--patch-mm", type=float, help="as for `corejax ingest`")
    options.add_argument("--patch-px", type=int, help="likewise")
    options.add_argument("--guide-colour", help="likewise")
    return options


class Study:
    """One data set. The same draw gives every method the same held-out blocks and the same labels."""

    def __init__(self, args: argparse.Namespace) -> None:
        if bool(args.sections) != bool(args.labels):
            raise corejax.CorejaxError("give both --sections and --labels, or neither for the generated hole")
        if any(vars(args).get(name) is not None and vars(args)[name] < 1 for name in ("draws", "encoders", "steps")):
            raise corejax.CorejaxError("--draws, --encoders and --steps must be 1 or more")
        self.groups: dict[str, list[str]] = {}
        for name, _, classes in (text.partition("=") for text in vars(args).get("group", [])):
            self.groups.setdefault(name.strip(), []).append(classes)
        self.args, self.out, self.folder = args, args.out, args.out / "run"
        self.generated = None if args.sections else corejax.generate_hole(args.out / "generated", args.length_m)
        sections, labels = (
            (self.generated.sections, self.generated.truth) if self.generated else (args.sections, args.labels)
        )
        self.store = corejax.ingest(
            sections, self.folder, **{name: getattr(args, name, None) for name in IngestSettings.names()}
        )
        rows = read_labels(read_table(labels), self.store.layout)
        self.whole_rows = rows = rows[~rows.label.map(class_key).isin(map(class_key, args.ignore))]
        if "top_m" in rows:
            rows = rows.assign(top_m=rows.top_m + args.margin_m, bottom_m=rows.bottom_m - args.margin_m).query(
                "top_m < bottom_m"
            )
        self.sections, self.label_rows = sections, rows
        self.labels, self.blocks = match_labels(rows, self.store.layout, labels), Blocks.cut(self.store.layout)
        self.key = [self.store.fingerprint, file_fingerprint(labels), args.ignore, args.margin_m]
        self.encoder = functools.cache(self._encoder)

    def caption(self, text: str) -> str:
        """A table's caption, with the settings."""
        size = ", ".join(f"{name} {value}" for name, value in self._sizes({}).items()) or "the paper's settings"
        data = "Generated hole" if self.generated else self.args.sections.resolve().parent.name
        return (
            f"**{text}.** {data}; {size}; {self.args.draws} draws of labels; {self.args.encoders} encoder(s) a method."
        )

    def _sizes(self, short: dict[str, int]) -> dict[str, int]:
        """The options that make a training smaller than the paper's. `short` adds to those without --paper."""
        given = {name: value for name in ("steps", "input_px", "batch_size") if (value := vars(self.args)[name])}
        return given if self.args.paper else _SHORT | short | given

    def _pretraining(self, method: str, draw: int) -> dict[str, Any]:
        seed = {"seed": draw % self.args.encoders}
        if method == DEFAULT:
            return seed
        batch_size = 128 if method == "AE" else 64  # AE draws no partners: this gives all methods as many images
        return METHODS[method] | {"recipe": "paper"} | seed | self._sizes({"batch_size": batch_size})

    def _training(self, method: str, draw: int) -> FinetuneSettings:
        recipe, sizes = "paper" if self.args.paper else "default", self._sizes({"batch_size": 32})
        return FinetuneSettings(supervised=method == SUPERVISED, seed=draw, recipe=recipe, **sizes)

    def _encoder(self, method: str, seed: int) -> tuple[Trained | None, PatchFeatures]:
        """The network, if it is a ResNet that can be fine-tuned, and its features."""
        corejax.pretrain(self.folder, **self._pretraining(method, seed))
        is_resnet = METHODS.get(method, {}).get("method") in ("simclr", "geoclr")
        return corejax.load_encoder(self.folder) if is_resnet else None, self.features_of(
            corejax.embeddings(self.folder)
        )

    def features_of(self, embeddings: np.ndarray) -> PatchFeatures:
        """What the classifier reads of these embeddings."""
        return PatchFeatures.of_embeddings(embeddings, self.store.layout)

    def split(self, draw: int) -> tuple[np.ndarray, Labels]:
        """Hold out every other block, at a random offset: a mask of the patches clear of them, and their labels."""
        blocks = Blocks.cut(self.store.layout, offset=np.random.default_rng(draw).random())
        held_out = (blocks.ids + draw) % 2 == 1
        clear = blocks.clear_of(blocks.ids[held_out], np.arange(len(self.store)))
        return clear, self.labels.subset(held_out[self.labels.patch_ids])

    def fold_ids(self, draw: int) -> np.ndarray:
        """The fold of every patch. Unlabelled patches count as one more class, so all blocks have a fold."""
        class_ids = np.full(len(self.store), len(self.labels.classes))
        class_ids[self.labels.patch_ids] = self.labels.class_ids
        return (assign_folds(self.blocks.ids, class_ids, FOLDS, draw) + draw) % FOLDS

    def some_labels(self, allowed: np.ndarray, per_class: int, draw: int, bunched: bool = False) -> Labels:
        """`per_class` of each class, among the patches in a mask: at random, or `bunched` round a random one."""
        order = np.random.default_rng(draw).permutation(np.flatnonzero(allowed[self.labels.patch_ids]))
        places_m, chosen = self.store.layout.places_m[self.labels.patch_ids], []
        for class_id in np.unique(self.labels.class_ids[order]):
            ids = order[self.labels.class_ids[order] == class_id]
            if bunched:
                ids = ids[np.argsort(np.linalg.norm(places_m[ids] - places_m[ids[0]], axis=1), kind="stable")]
            chosen.append(ids[:per_class])
        return self.labels.subset(np.sort(np.concatenate(chosen)))

    def predict(
        self,
        method: str,
        per_class: int,
        draw: int,
        finetune: bool,
        held_out: np.ndarray,
        wanted: np.ndarray,
        folder: Path,
    ) -> np.ndarray:
        """Classes of the patches `wanted`, from labels and pseudo-labels that keep clear of the mask `held_out`."""
        clear = self.blocks.clear_of(self.blocks.ids[held_out], np.arange(len(self.store)))
        known = self.some_labels(clear, per_class, draw)
        if method == SUPERVISED:
            encoder, targets = None, (known.patch_ids, known.class_ids)
        else:
            encoder, features = self.encoder(method, draw % self.args.encoders)
            svm = fit_model(features, known, ClassifySettings(recipe="default" if method == DEFAULT else "paper"))
            if not finetune:
                return svm.predict(features, wanted)[0]
            targets = np.flatnonzero(clear), svm.predict(features, np.flatnonzero(clear))[0]
        settings = self._training(method, draw)
        if encoder:
            start = with_class_head(encoder, len(known.classes), settings)
        else:
            start = resnet_classifier("imagenet", self.store.patch_px, len(known.classes), settings)
        trained = train_on_classes(start, self.store.patches, *targets, settings, folder=folder)
        return logits_at(trained, self.store.patches, wanted).argmax(1)

    def result_key(self, method: str, per_class: int, draw: int, finetune: bool) -> list[Any]:
        """Everything that a result depends on."""
        pretraining = method != SUPERVISED and dataclasses.asdict(PretrainSettings(**self._pretraining(method, draw)))
        training = (finetune or method == SUPERVISED) and dataclasses.asdict(self._training(method, draw))
        return [self.key, method, per_class, draw, pretraining, training]

    def metrics(self, method: str, per_class: int, draw: int, finetune: bool = False) -> dict[str, Any]:
        """Scores on up to 300 labels a class in a third of the blocks."""

        def compute(folder: Path) -> dict[str, Any]:
            held_out = self.fold_ids(draw) == 0
            scored = self.some_labels(held_out, _SCORED_PER_CLASS, draw)
            predicted = self.predict(method, per_class, draw, finetune, held_out, scored.patch_ids, folder)
            return score(scored.class_ids, predicted, self.blocks.ids[scored.patch_ids], scored.classes)

        return remembered(self.out, self.result_key(method, per_class, draw, finetune), compute)


def main(experiment: Callable[[Study], None], options: argparse.ArgumentParser) -> None:
    """Run an experiment from the command line."""
    args = options.parse_args()
    with corejax.plain_errors():
        experiment(Study(args))
