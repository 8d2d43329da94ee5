"""The default thin-section model, with whole slides held out and on the paper's split, over several seeds.

    python -m experiments.photo_default IMAGES [--arch dinov2]

The features are computed once. A seed's five folds by slide are those of `corejax petro train IMAGES --seed N`.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

import corejax
from corejax.classifier import macro_f1
from corejax.petro import PhotoFeatures, Photos, cross_validate_probe, find_photos, photo_features, slide_verdicts
from corejax.settings import PetroSettings
from experiments.photo_splits import SPLITS, images_for
from experiments.results import write_markdown


def _scores(features: PhotoFeatures, photos: Photos, seed: int) -> dict[str, float]:
    found = cross_validate_probe(features, photos, seed, curve=False)
    true, predicted = photos.class_ids[found["scored"]], found["logits"].argmax(1)
    slides = [str(group) for group in photos.group_ids[found["scored"]]]
    verdicts = slide_verdicts(found["logits"], slides, photos.classes).set_index("slide").label[slides]
    return {
        "Accuracy": np.mean(predicted == true),
        "Macro F1": macro_f1(true, predicted),
        "Accuracy, with its group's verdict": np.mean(verdicts == np.array(photos.classes)[true]),
    }


def experiment(args: argparse.Namespace) -> None:
    """Write photo_default.csv and .md."""
    started, photos = time.perf_counter(), find_photos(args.images)
    features, rows = photo_features(photos, PetroSettings(arch=args.arch)), []
    seconds, files = time.perf_counter() - started, pd.Index([Path(source).resolve() for source in photos.sources])
    for split in args.splits:
        for seed in range(args.seeds):
            listed = find_photos(images_for(split, args.images, seed, args.out))
            places = files.get_indexer([Path(source).resolve() for source in listed.sources])
            scores = _scores(features._replace(values=features.values[places]), listed, seed)
            rows.append({"Held out": SPLITS[split], "seed": seed, **scores})
    results = pd.DataFrame(rows).set_index(["Held out", "seed"])
    args.out.mkdir(parents=True, exist_ok=True)
    results.round(4).to_csv(args.out / "photo_default.csv")
    table = results.groupby("Held out", sort=False).agg(lambda x: f"{x.mean():.3f} ± {x.std():.3f}")
    caption = f"**Mean ± SD over {args.seeds} seeds.** Reading the photographs and their features took {seconds:.0f} s."
    write_markdown(args.out / "photo_default.md", {caption: table})


def parser() -> argparse.ArgumentParser:
    """The experiment's options."""
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("images")
    options.add_argument("--out", type=Path, default=Path("runs/photos"))
    options.add_argument("--arch", help="one frozen encoder, in place of the default's two")
    options.add_argument("--splits", nargs="+", choices=SPLITS, default=list(SPLITS))
    options.add_argument("--seeds", type=int, default=10)
    return options


if __name__ == "__main__":
    with corejax.plain_errors():
        experiment(parser().parse_args())
