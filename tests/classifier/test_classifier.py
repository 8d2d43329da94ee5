from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.svm import SVC
from threadpoolctl import threadpool_info

from corejax import CorejaxError
from corejax.classifier.classifier import Classifier
from corejax.classifier.features import PatchFeatures
from corejax.classifier.linear import logistic_regression
from corejax.classifier.look_alikes import LookAlikes
from corejax.classifier.metrics import score
from corejax.classifier.model import fit_model, subsample
from corejax.classifier.projection import Projection
from corejax.classifier.pseudo_labels import scoring_split
from corejax.classifier.source_labels import SourceLabels
from corejax.classifier.svm import Svm
from corejax.core.matching import match_labels
from corejax.data.labels import Labels
from corejax.data.layout import SurveyLayout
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
    svm = Svm.fit(features[:300], 2 * ids[:300], 0.2, 3)
    assert np.mean(svm.one_vs_one.class_ids[svm.scores(features, by_votes=True).argmax(1)] == expected) > 0.998


def test_scores_count_only_the_classes_that_occur():
    true, predicted = np.array([0, 0, 0, 1, 1, 2]), np.array([0, 0, 1, 1, 3, 2])
    metrics = score(true, predicted, np.arange(6), ["a", "b", "c", "d"])
    assert metrics["macro_f1"] == pytest.approx((4 / 5 + 1 / 2 + 1) / 3) and metrics["accuracy"] == pytest.approx(4 / 6)
    assert metrics["per_class"]["a"] == pytest.approx({"precision": 1, "recall": 2 / 3, "f1": 4 / 5, "support": 3})
    assert metrics["unscored"] == ["d"] and metrics["confusion_matrix"][1] == [0, 1, 0, 1]


def test_the_interval_widens_when_errors_come_in_whole_groups():
    true, is_wrong = np.arange(2000) % 2, np.arange(2000) // 100 % 4 == 0

    def half_width(groups):
        return np.diff(score(true, true ^ is_wrong, groups, ["a", "b"])["macro_f1_90_percent_interval"])[0] / 2

    for groups, count in [(np.arange(2000), 2000), (np.arange(2000) // 100, 20)]:
        assert half_width(groups) == pytest.approx(1.645 * np.sqrt(0.25 * 0.75 / count), rel=0.15)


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
    assert list(labels.patch_ids) == [0, 5] and labels.counts == {
        "off_core": 2,
        "on_no_picture": 1,
        "contested": 0,
        "other_holes": [],
    }


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (intervals((0, 1, "a"), (1, 2, "b"), hole="B"), "hole 'B' is not in the run"),
        (intervals((8, 9, "a"), (9, 10, "b")), "look like ft"),
        (intervals((0, 1, "a"), (5000, 5001, "b")), "only 'a'"),
        (intervals((0, 1, "a"), (1, 2, "a")), "every label is 'a'; label at least two classes"),
    ],
)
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
    classifier, predictions = Classifier.fit_predict(embeddings, layout, labels)
    metrics = classifier.metrics
    assert metrics["macro_f1"] < 0.7
    assert np.mean(predictions.class_ids[labels.patch_ids] == labels.class_ids) > 0.95  # the final model saw all


def test_a_class_with_one_label_trains_and_is_not_scored(layout):
    points = pd.DataFrame(
        {"hole": "A", "depth_m": np.arange(1, 32) / 10, "x_mm": 5, "label": ["a", "b"] * 15 + ["rare"]}
    )
    labels, embeddings = (
        match_labels(points, layout, ""),
        np.random.default_rng(0).normal(0, 0.01, (len(layout.cells), 3)),
    )
    embeddings[labels.patch_ids] += np.eye(3)[labels.class_ids]
    classifier, predictions = Classifier.fit_predict(embeddings, layout, labels)
    metrics = classifier.metrics
    assert metrics["unscored"] == ["rare"] and metrics["macro_f1"] == 1
    assert predictions.class_ids[labels.patch_ids[-1]] == 2


def test_thinning_keeps_a_rare_class_whole_and_every_row():
    class_ids, row_ids = np.repeat([0, 0, 1], [9000, 3, 40]), np.repeat([0, 1, 2], [9000, 3, 40])
    kept = subsample(Labels(["a", "b"], np.arange(9043), class_ids, row_ids, {}), 100, 0)
    assert list(np.bincount(kept.class_ids)) == [60, 40] and set(kept.row_ids) == {0, 1, 2}


def test_context_crosses_no_gap(tmp_path):
    layout = ingested(tmp_path, {}, {"top_m": 0.2, "bottom_m": 0.4}, {"top_m": 0.41, "bottom_m": 0.61}).layout
    context = PatchFeatures.gather(np.eye(3, dtype=np.float32)[layout.section_ids], layout).context
    assert 0.3 < context[19, 1] < 0.5 and context[39, 2] == 0 and context[40, 2] == pytest.approx(1)


@pytest.fixture(scope="module")
def beds_and_veins(layout):
    """Two beds that one patch can hardly tell apart, and a vein in 3 % of the patches. Forty labels of each."""
    rng = np.random.default_rng(1)
    truth = np.where(rng.random(len(layout.cells)) < 0.03, 2, layout.table.depth_m // 0.35 % 2).astype(int)
    embeddings = np.array([[0, 0], [1.3, 0], [0.6, 3.6]])[truth] + rng.standard_normal((len(truth), 2))
    ids = np.sort(np.concatenate([rng.permutation(np.flatnonzero(truth == c))[:40] for c in range(3)]))
    return embeddings, truth, Labels(["a", "b", "vein"], ids, truth[ids], ids, {})


def test_context_helps_beds_and_leaves_veins_alone(layout, beds_and_veins):
    embeddings, truth, labels = beds_and_veins
    features = PatchFeatures.gather(Projection.fit(embeddings).apply(embeddings), layout)
    plain, best = (
        fit_model(features, labels, ClassifySettings(context=on)).predict(features)[0] for on in (False, True)
    )
    np.testing.assert_array_equal(plain == 2, best == 2)
    assert np.mean(best == truth) > np.mean(plain == truth) + 0.1


def test_a_rare_class_is_inflated_less_and_confidence_is_honest(layout, beds_and_veins):
    embeddings, truth, labels = beds_and_veins
    excess = []
    for abundance in (False, True):
        predictions = Classifier.fit_predict(embeddings, layout, labels, ClassifySettings(abundance=abundance))[1]
        predicted, confidence = predictions.class_ids, predictions.confidence
        excess.append((predicted == 2).sum() / (truth == 2).sum())
    assert abs(excess[1] - 1) < 0.7 * abs(excess[0] - 1)
    assert confidence.mean() == pytest.approx(np.mean(predicted == truth), abs=0.08)


def test_each_hole_is_scored_from_the_others(tmp_path):
    layout = ingested(tmp_path, {}, {"hole": "B"}, {"hole": "C"}).layout
    truth = (layout.table.depth_m > 0.1).to_numpy().astype(int)
    looks = np.where(layout.table.hole == "C", 1 - truth, truth)  # in C, the classes swap their looks
    ids = np.flatnonzero((layout.table.hole != "C") | (layout.cells[:, 1] == 0))
    embeddings = np.eye(2)[looks] + np.random.default_rng(0).normal(0, 0.05, (360, 2))
    holes = Classifier.fit(embeddings, layout, Labels.of(ids, truth[ids])).metrics["holes"]
    assert holes["A"]["macro_f1"] > 0.9 and holes["C"]["macro_f1"] < 0.1


def test_two_lone_intervals_give_no_score_and_no_confidence(layout):
    labels = match_labels(intervals((0, 0.1, "a"), (0.7, 0.9, "b")), layout, "")
    classifier, predictions = Classifier.fit_predict(layout.positions()[:, :3], layout, labels)
    assert classifier.metrics["macro_f1"] is None and predictions.confidence.max() <= 0.5


def test_a_saved_classifier_predicts_the_same(layout, beds_and_veins, tmp_path):
    embeddings, _, labels = beds_and_veins
    classifier = Classifier.fit(embeddings, layout, labels)
    classifier.save(tmp_path / "model.npz")
    loaded = Classifier.load(tmp_path / "model.npz")
    predictions, expected = loaded.predict(embeddings, layout), classifier.predict(embeddings, layout)
    assert list(predictions.labels) == list(expected.labels) and loaded.metrics == classifier.metrics
    np.testing.assert_allclose(predictions.confidence, expected.confidence)


def test_finetuning_is_scored_on_blocks_that_reach_neither_the_svm_nor_the_network(layout, beds_and_veins):
    blocks, depth_m = Blocks.cut(layout), layout.table.depth_m.to_numpy()
    known, scored, clear = scoring_split(beds_and_veins[2], blocks, 0)
    assert set(scored.class_ids) == {0, 1, 2} and set(known.patch_ids) <= set(clear) and len(clear) > len(depth_m) / 3
    held_out = np.isin(blocks.ids, blocks.ids[scored.patch_ids])
    assert np.abs(depth_m[clear, None] - depth_m[held_out]).min() >= blocks.buffer_m - 1e-6


def test_far_from_any_label_the_picture_alone_decides(layout):
    """One class is labelled only at the top, and comes again far below, past the labels of the other."""
    depth_m, rng = layout.table.depth_m.to_numpy(), np.random.default_rng(0)
    truth = np.where(depth_m < 1, depth_m // 0.2 % 2, depth_m // 0.1 % 4 == 0).astype(int)
    embeddings = 2 * np.eye(4)[truth] + rng.standard_normal((len(truth), 4))
    ids = np.flatnonzero((depth_m < 0.8) | ((depth_m > 1.3) & (depth_m < 1.6) & (truth == 0)))
    classifier, predictions = Classifier.fit_predict(embeddings, layout, Labels.of(ids, truth[ids]))
    far = depth_m > 1.6 + 4 * classifier.metrics["chosen"]["label_reach_m"]
    assert far.mean() > 0.3 and np.mean(predictions.class_ids[far & (truth == 1)] == 1) > 0.9
    np.testing.assert_array_equal(predictions.class_ids[far], classifier.predict(embeddings, layout).class_ids[far])


def test_nearby_labels_tell_apart_thick_beds_that_look_alike(layout):
    depth_m, rng = layout.table.depth_m.to_numpy(), np.random.default_rng(0)
    truth = np.digitize(depth_m, [1.3, 2.7])
    embeddings = np.array([[0, 0], [4, 0], [0, 0.3]])[truth] + rng.standard_normal((len(truth), 2))
    ids = np.sort(rng.permutation(len(truth))[:90])
    classifier, predictions = Classifier.fit_predict(embeddings, layout, Labels.of(ids, truth[ids]))
    assert (
        np.mean(predictions.class_ids == truth)
        > 0.97
        > 0.9
        > np.mean(classifier.predict(embeddings, layout).class_ids == truth)
    )


def test_a_surveys_context_is_its_look_alikes_and_never_its_places(tmp_path):
    rng = np.random.default_rng(0)
    truth, along = rng.integers(2, size=1500), rng.random(1500) * np.pi
    moons = np.column_stack([np.cos(along), np.sin(along)]) * (1 - 2 * truth[:, None]) + truth[:, None] * [1, 0.3]
    embeddings = np.column_stack([moons + 0.06 * rng.standard_normal((1500, 2)), np.ones(1500)])
    layouts, labels = [SurveyLayout.at(rng.random((1500, 2)) * 1e5) for _ in "ab"], Labels.of(range(20), truth[:20])
    (classifier, found), (_, moved) = (Classifier.fit_predict(embeddings, layout, labels) for layout in layouts)
    np.testing.assert_array_equal(found.class_ids, moved.class_ids)
    classifier.save(tmp_path / "model.npz")
    few = Classifier.load(tmp_path / "model.npz").predict(embeddings[:7], SurveyLayout.at(rng.random((7, 2))))
    np.testing.assert_array_equal(few.class_ids, found.class_ids[:7])  # whatever else is predicted with them


def test_look_alikes_draw_each_kind_of_image_together():
    rng = np.random.default_rng(0)
    truth = rng.integers(4, size=1600)
    features = (4 * np.eye(32)[truth] + rng.standard_normal((1600, 32))).astype(np.float32)
    features -= features.mean(0)

    def share_within(x):
        return np.mean([x[truth == kind].var(0).sum() for kind in range(4)]) / x.var(0).sum()

    assert share_within(LookAlikes.fit(features).apply(features)) < share_within(features) / 2
    assert LookAlikes.fit(features[:100]) is None


def test_a_sources_labels_teach_the_classes_that_a_new_hole_lacks_and_its_own_win(layout):
    rng = np.random.default_rng(0)
    truth = (layout.table.depth_m.to_numpy() // 0.5 % 3).astype(int)
    embeddings = 3 * np.eye(8)[truth] + 0.5 * rng.standard_normal((len(truth), 8))
    theirs = np.arange(30) % 3  # there, the third kind of rock was called b too
    source = SourceLabels(3 * np.eye(8)[theirs] + 0.5 * rng.standard_normal((30, 8)), np.array(list("abb"))[theirs])
    own = Labels.of(rng.permutation(np.flatnonzero(truth == 2))[:10], ["c"] * 10)
    classifier, found = Classifier.fit_predict(embeddings, layout, own, source=source)
    assert found.classes == ["a", "b", "c"] and np.mean(found.class_ids == truth) > 0.9
    assert classifier.metrics["labels"]["patches"] == 10 and {"a", "b"} <= set(classifier.metrics["unscored"])


def test_confidence_falls_where_unlabelled_core_is_unlike_the_labelled(layout):
    depth_m, rng = layout.table.depth_m.to_numpy(), np.random.default_rng(0)
    truth = (depth_m // 0.1 % 2).astype(int)
    embeddings = 3 * np.eye(16)[truth] + rng.standard_normal((len(truth), 16))
    embeddings[depth_m > 3.2] += 3 * np.eye(16)[0] + 4 * np.eye(16)[5:9].sum(0)  # as under another lamp
    ids = np.flatnonzero(depth_m < 2)[::5]
    predictions = Classifier.fit_predict(embeddings, layout, Labels.of(ids, truth[ids]))[1]
    np.testing.assert_array_equal(predictions.is_unfamiliar, depth_m >= 3.2)
    for part in (depth_m > 3.2, depth_m < 3.2):
        assert predictions.confidence[part].mean() < np.mean(predictions.class_ids[part] == truth[part]) + 0.05
    assert predictions.confidence[depth_m < 3.2].mean() > 0.9


def test_overlapping_fits_leave_blas_its_threads():
    features, before = np.random.default_rng(0).normal(size=(300, 20)), threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: logistic_regression(features, np.arange(300) % 3, np.ones(300)), range(40)))
    assert threadpool_info() == before
