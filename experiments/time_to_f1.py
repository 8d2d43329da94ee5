"""The time to a given F1, beside the pipeline that a PyTorch user would put together.

    python -m experiments.time_to_f1 [--sections S --labels L]

That is lightly's SimCLR on an ImageNet ResNet-18, and scikit-learn's SVM on its features. It is scored on them with our
classifier too, which shows how much of the gap is the recipe's. Each row has a new process and an empty compilation
cache, and is timed from its patches to a class for every patch. Labels and scores are as in `experiments.ablation`.
"""

import argparse
import functools
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from sklearn.preprocessing import scale
from sklearn.svm import SVC

import corejax
from corejax.classifier import fit_model, macro_f1
from corejax.data import Labels
from corejax.settings import ClassifySettings, PretrainSettings
from corejax.training import network_for, pretrain_encoder
from experiments import core_study
from experiments.core_study import Study
from experiments.results import write_markdown

_LABELS_PER_CLASS = 30


def _with_corejax(folder: Path, epochs: int, frozen_stages: int | None = None) -> tuple[np.ndarray, float]:
    """The embeddings, and the seconds that they took."""
    store, started = corejax.load_store(folder), time.perf_counter()
    settings = PretrainSettings(epochs=epochs, frozen_stages=frozen_stages) if epochs else PretrainSettings(steps=0)
    with tempfile.TemporaryDirectory() as cache:
        jax.config.update("jax_compilation_cache_dir", cache)
        embeddings = pretrain_encoder(store.patches, store.layout, settings).embed(store.patches)
    return embeddings, time.perf_counter() - started


def _with_lightly(folder: Path, epochs: int) -> tuple[np.ndarray, float]:
    from experiments import lightly_pipeline

    store, started = corejax.load_store(folder), time.perf_counter()
    px = network_for(PretrainSettings(), store.patch_px).input_px
    return lightly_pipeline.embeddings(np.array(store.patches), px, epochs), time.perf_counter() - started


def _our_classes(study: Study, embeddings: np.ndarray, known: Labels) -> np.ndarray:
    features = study.features_of(embeddings)
    return fit_model(features, known, ClassifySettings()).predict(features)[0]


def _svm_classes(_: Study, embeddings: np.ndarray, known: Labels) -> np.ndarray:
    features = scale(embeddings.astype(float))
    return SVC(C=3).fit(features[known.patch_ids], known.class_ids).predict(features)


def _score(study: Study, classify: Callable[..., np.ndarray], embeddings: np.ndarray) -> tuple[float, float]:
    """The mean macro F1 over the draws, and the seconds that one takes."""
    scores, started = [], time.perf_counter()
    for draw in range(study.args.draws):
        clear, scored = study.split(draw)
        predicted = classify(study, embeddings, study.some_labels(clear, _LABELS_PER_CLASS, draw))
        scores.append(macro_f1(scored.class_ids, predicted[scored.patch_ids]))
    return float(np.mean(scores)), (time.perf_counter() - started) / len(scores)


def experiment(study: Study) -> None:
    """Write time_to_f1.md."""
    pipelines = {
        _with_corejax: {"corejax": _our_classes},
        functools.partial(_with_corejax, frozen_stages=0): {"corejax, training every layer": _our_classes},
        _with_lightly: {"lightly and scikit-learn": _svm_classes, "lightly and our classifier": _our_classes},
    }
    cells: dict[str, dict[str, str]] = {}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for epochs in study.args.epochs:
            for embed, classifiers in pipelines.items():
                embeddings, seconds = pool.submit(embed, study.folder, epochs).result()
                for name, classify in classifiers.items():
                    score, more = _score(study, classify, embeddings)
                    cells.setdefault(name, {})[f"{epochs} epochs"] = f"{score:.2f} in {seconds + more:.0f} s"
    caption = f"**Macro F1 at {_LABELS_PER_CLASS} labels a class, as a mean over {study.args.draws} draws.**"
    write_markdown(study.out / "time_to_f1.md", {caption: pd.DataFrame(cells).T})


def parser() -> argparse.ArgumentParser:
    """The experiment's options."""
    options = core_study.parser(__doc__, of_the_paper=False)
    options.add_argument("--epochs", type=int, nargs="+", default=[0, 3, 10])
    options.set_defaults(draws=12, length_m=6, out=Path("runs/time-to-f1"))
    return options


if __name__ == "__main__":
    core_study.main(experiment, parser())
