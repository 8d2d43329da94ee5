import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, precision_recall_fscore_support
from sklearn.svm import SVC

from corejax import CorejaxError
from corejax.classifier.fitting import fit_classifier, thinned
from corejax.classifier.metrics import score
from corejax.classifier.svm import fit_svm, predict_svm
from corejax.data.labels import Labels, match_labels
from corejax.data.splits import Blocks
from corejax.settings import ClassifySettings
from tests.samples import ingested, noise


@pytest.fixture(scope="module")
def layout(tmp_path_factory):
    pixels = noise(4000, 40)
    pixels[3500:3600] = 0
    return ingested(tmp_path_factory.mktemp("core"), {"image": pixels, "top_m": 0.005, "bottom_m": 4.005}).layout


def intervals(*rows, hole="A"):
    return pd.DataFrame(rows, columns=["top_m", "bottom_m", "label"]).assign(hole=hole)


@pytest.mark.parametrize("classes", [2, 3, 7])
def test_svm_predicts_as_scikit_learn_does(classes):
    rng = np.random.default_rng(0)
    ids = rng.integers(classes, size=1500)
    features = (rng.standard_normal((classes, 6))[ids] + rng.standard_normal((1500, 6))).astype(np.float32)
    expected = SVC(C=3, gamma=0.2).fit(features[:300], 2 * ids[:300]).predict(features)
    assert np.mean(predict_svm(fit_svm(features[:300], 2 * ids[:300], 3, 0.2), features)[0] == expected) > 0.998


def test_scores_are_scikit_learns():
    true, predicted = np.random.default_rng(0).integers(3, size=(2, 200))
    metrics = score(true, predicted, np.arange(200) // 10, ["a", "b", "c", "d"])
    assert metrics["macro_f1"] == pytest.approx(f1_score(true, predicted, average="macro"))
    assert list(metrics["per_class"]["b"].values()) == pytest.approx(
        [x[1] for x in precision_recall_fscore_support(true, predicted)]
    )
    low, high = metrics["macro_f1_90_percent_interval"]
    assert low < metrics["macro_f1"] < high and metrics["unscored"] == ["d"]


def test_the_thinner_interval_wins_and_a_boundary_belongs_below(layout):
    labels = match_labels(intervals((1, 1.5, "thin"), (0, 3, "thick"), (3, 3.2, "deep")), layout, "")
    by_depth = (
        pd.Series(np.array(labels.classes)[labels.class_ids], layout.table.depth_m[labels.patch_ids])
        .groupby(level=0)
        .first()
    )
    assert list(by_depth[[0.99, 1.0, 1.49, 1.5, 2.99, 3.0]]) == ["thick", "thin", "thin", "thick", "thick", "deep"]
    assert labels.counts["contested"] == 50 * 4


def test_points_off_the_core_or_on_no_picture_are_counted(layout):
    points = pd.DataFrame(
        {"hole": "A", "depth_m": [0.01, 0.02, 3.55, 9, 1], "x_mm": [5, 15, 5, 5, 99], "label": list("abaaa")}
    )
    labels = match_labels(points, layout, "")
    assert list(labels.patch_ids) == [0, 5] and labels.counts == {"off_core": 2, "on_no_picture": 1, "contested": 0}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [(intervals((0, 1, "a"), (1, 2, "b"), hole="B"), "hole 'B' is not in the run"), (intervals((8, 9, "a"), (9, 10, "b")), "look like ft"),
     (intervals((0, 1, "a"), (5000, 5001, "b")), "only 'a'")],
)  # fmt: skip
def test_labels_that_miss_are_refused_with_the_cause(layout, rows, cause):
    with pytest.raises(CorejaxError, match=cause):
        match_labels(rows, layout, "")


def test_folds_hold_out_whole_blocks_with_a_buffer(layout):
    blocks, ids, depth_m = Blocks.cut(layout), np.arange(len(layout.cells)), layout.table.depth_m.to_numpy()
    folds = blocks.folds(ids, ids % 2, 0)
    assert (sum(held_out for _, held_out in folds) == 1).all()
    for training, held_out in folds:
        assert not set(blocks.ids[held_out]) & set(blocks.ids[~held_out])
        assert np.abs(depth_m[training, None] - depth_m[held_out]).min() >= blocks.buffer_m - 1e-6


def test_features_that_only_tell_the_place_score_no_better_than_chance(layout):
    rng = np.random.default_rng(0)
    bed = (layout.table.depth_m.to_numpy() / 0.1).astype(int)
    embeddings = rng.standard_normal((41, 32))[bed] + 0.1 * rng.standard_normal((len(bed), 32))
    labels = match_labels(intervals(*((i / 10, (i + 1) / 10, "ab"[i % 2]) for i in range(40))), layout, "")
    classifier, metrics = fit_classifier(embeddings, labels, Blocks.cut(layout), ClassifySettings())
    assert metrics["macro_f1"] < 0.7
    assert (
        np.mean(classifier.predict(embeddings)[0][labels.patch_ids] == labels.class_ids) > 0.95
    )  # the final model saw all


def test_a_class_with_one_label_trains_and_is_not_scored(layout):
    points = pd.DataFrame(
        {"hole": "A", "depth_m": np.arange(1, 32) / 10, "x_mm": 5, "label": ["a", "b"] * 15 + ["rare"]}
    )
    labels, embeddings = (
        match_labels(points, layout, ""),
        np.random.default_rng(0).normal(0, 0.01, (len(layout.cells), 3)),
    )
    embeddings[labels.patch_ids] += np.eye(3)[labels.class_ids]
    classifier, metrics = fit_classifier(embeddings, labels, Blocks.cut(layout), ClassifySettings())
    assert metrics["unscored"] == ["rare"] and metrics["macro_f1"] == 1
    assert classifier.predict(embeddings)[0][labels.patch_ids[-1]] == 2


def test_thinning_keeps_a_rare_class_whole_and_every_row():
    class_ids, row_ids = np.repeat([0, 0, 1], [9000, 3, 40]), np.repeat([0, 1, 2], [9000, 3, 40])
    kept = thinned(Labels(["a", "b"], np.arange(9043), class_ids, row_ids, {}), 100, 0)
    assert list(np.bincount(kept.class_ids)) == [60, 40] and set(kept.row_ids) == {0, 1, 2}
