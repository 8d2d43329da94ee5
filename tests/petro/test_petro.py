import io
import re
import shutil

import jax
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.spatial import KDTree
from scipy.special import log_softmax

import corejax
from corejax import CorejaxError
from corejax.app import cli
from corejax.models.texture import texture_pool
from corejax.petro import fields, framing
from corejax.petro.framing import Crops
from corejax.petro.photos import find_photos
from corejax.petro.splits import group_folds, held_out_splits
from corejax.petro.transfer import logits_of
from corejax.training import rolling
from tests.samples import noise, smooth

PHOTOS = [f"{label}/{label}{slide}/{i}.png" for label in ("mud", "silt") for slide in range(5) for i in range(2)]
FEATURES = {"method": "features", "arch": "resnet18", "init": "random", "input_px": 16}
PAPER = {
    "recipe": "paper",
    "init": "random",
    "input_px": 16,
    "batch_size": 4,
    "accumulate": 2,
    "frozen_epochs": 1,
    "epochs": 2,
}


def photo(path, seed, dark=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = noise(24 + seed % 5, 32 - seed % 11, seed) // (8 if dark else 1)
    Image.fromarray(pixels).convert(["RGB", "L", "RGBA"][seed % 3] if path.suffix == ".png" else "RGB").save(path)


def laid_out(folder, names):
    for seed, name in enumerate(names):
        photo(folder / name, seed, "mud" in name)
    return folder


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    folder = laid_out(tmp_path_factory.mktemp("slides"), PHOTOS)
    for litter in ("mud/mud0/0.xml", "mud/desktop.ini", "mud/._0.png", ".DS_Store"):
        (folder / litter).write_text("x")
    return folder


@pytest.mark.parametrize(
    ("names", "classes", "groups", "tested"),
    [
        (["a/1.jpg", "a/2.JPG", "b/1.png"], "aab", 3, 0),
        (["a/s1/1.jpg", "a/s1/2.jpg", "b/s2/1.jpg"], "aab", 2, 0),
        (
            ["test/a/sample_9_x.jpg", "train/a/sample_1_x.jpg", "train/a/sample_1_y.jpg", "train/b/sample_2_x.jpg"],
            "aaab",
            3,
            1,
        ),
        (["test/a/sample_1_z.jpg", "train/a/sample_1_x.jpg", "train/b/sample_2_x.jpg"], "aab", 2, 0),
        (["RawFooT/Test/a/1.png", "RawFooT/Train/a/1.png", "RawFooT/Train/b/1.png"], "aab", 3, 1),
        (
            [
                "CRC_DX_TEST_a/blk-A-TCGA-AA-0001-01Z.png",
                "CRC_DX_TRAIN_a/blk-A-TCGA-CM-6171-01Z.png",
                "CRC_DX_TRAIN_a/blk-B-TCGA-CM-6171-01Z.png",
                "CRC_DX_TRAIN_b/blk-A-TCGA-CM-6172-01Z.png",
            ],
            "aaab",
            3,
            1,
        ),
    ],
)
def test_folders_load_as_they_are_laid_out(tmp_path, names, classes, groups, tested):
    photos = find_photos(laid_out(tmp_path, names))
    assert "".join(photos.classes[i] for i in photos.class_ids) == classes
    assert (len(set(photos.group_ids)), photos.is_test.sum()) == (groups, tested)


@pytest.mark.parametrize("table", ["HAM10000_metadata", "HAM10000_metadata.csv"])
def test_ham10000_is_grouped_by_lesion(tmp_path, table):
    laid_out(tmp_path, ["part_1/ISIC_1.jpg", "part_2/ISIC_2.jpg", "part_2/ISIC_3.jpg"])
    (tmp_path / table).write_text(
        "lesion_id,image_id,dx,dx_type,age\nH1,ISIC_1,nv,histo,80\nH1,ISIC_2,nv,histo,80\nH2,ISIC_3,mel,histo,\n"
    )
    photos = find_photos(tmp_path)
    assert photos.classes == ["mel", "nv"] and list(photos.group_ids) == [0, 0, 1]


def test_groups_come_from_a_table_beside_the_folders_a_pattern_or_equal_bytes(tmp_path):
    laid_out(tmp_path, ["a/p1_1.jpg", "a/p1_2.jpg", "b/p2_1.jpg"])
    shutil.copy(tmp_path / "b/p2_1.jpg", tmp_path / "b/p3_1.jpg")
    assert list(find_photos(tmp_path).group_ids) == [0, 1, 2, 2]
    assert list(find_photos(tmp_path, r"^p\d").group_ids) == [0, 0, 1, 1]
    (tmp_path / "index.csv").write_text("image,label,group\na/p1_2.jpg,a,x\nb/p2_1.jpg,b,x\n")
    assert list(find_photos(tmp_path).group_ids) == [0, 1, 1, 1]


def test_faults_are_named_before_training(tmp_path):
    folder = laid_out(tmp_path / "set", ["train/a/1.png", "train/b/1.png", "test/c/1.png"])
    for fault, message in [
        (lambda: None, "'c' is only in the test set"),
        (lambda: (folder / "train/a/2.png").write_text("x"), "2.png is damaged"),
        (lambda: (folder / "train/d").mkdir(), "d: this class has no images"),
    ]:
        fault()
        with pytest.raises(CorejaxError, match=message):
            corejax.petro.train(folder, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_tfds_set_built_here_trains(tmp_path, monkeypatch):
    tfds = pytest.importorskip("tensorflow_datasets")
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))

    class TinyRocks(tfds.core.GeneratorBasedBuilder):
        VERSION = "1.0.0"

        def _info(self):
            features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=["mud", "silt"])}
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, _):
            return {"train": self._generate_examples(range(10)), "test": self._generate_examples(range(10, 14))}

        def _generate_examples(self, seeds):
            for seed in seeds:
                Image.fromarray(noise(20, 20, seed) // (1 if seed % 2 else 8)).save(encoded := io.BytesIO(), "PNG")
                yield seed, {"image": io.BytesIO(encoded.getvalue()), "label": seed % 2}

    metrics = corejax.petro.train("tfds:tiny_rocks", tmp_path / "run", **FEATURES)
    assert metrics["confusion_matrix"] == [[2, 0], [0, 2]] and metrics["split"]["held_out"] == "the given test set"
    assert "No slide is known" in (tmp_path / "run" / "report.html").read_text()


def test_balance_crops_and_streaming(tmp_path, monkeypatch):
    Image.fromarray(smooth(48, 64) // 4 + 60).save(tmp_path / "dull.png")
    monkeypatch.setattr(framing, "_KEPT_BYTES", 3 * 64 * 48)
    frames = framing.Frames([tmp_path / "dull.png"] * 3, (64, 48), balance=True)
    whole = frames[0:1][0]
    assert np.abs(whole[..., :2].astype(int) - smooth(48, 64)[..., :2]).max() <= 5
    crops = Crops(frames, np.arange(3), 16)
    np.testing.assert_array_equal(crops[3:6], [whole[32:, 48:], whole[16:32, 24:40], whole[:16, :16]])
    assert len(crops[12:40]) == 3 and len(frames._kept) == 1


def test_no_slide_straddles_a_split(slides):
    photos = find_photos(slides)
    splits = held_out_splits(photos, 0)
    assert sorted(np.concatenate([held_out for _, held_out in splits])) == list(range(20))
    for training, held_out in [*splits, *group_folds(photos, splits[0][0], 0)]:
        assert not {photos.names[i].split("/")[1] for i in training} & {photos.names[i].split("/")[1] for i in held_out}


def test_train_then_predict_a_folder_of_new_images(slides, tmp_path):
    assert corejax.petro.train(slides, tmp_path / "run", **FEATURES)["macro_f1"] == 1
    new = laid_out(tmp_path / "new", ["=mud.jpg", "deep/silt.png"])
    cli.main(["petro", "predict", str(tmp_path / "run"), str(new), "--out", str(tmp_path / "p.csv")])
    table = pd.read_csv(tmp_path / "p.csv")
    assert list(table) == ["image", "label", "confidence"]
    assert table.iloc[:, :2].to_numpy().tolist() == [["'=mud.jpg", "mud"], ["deep/silt.png", "silt"]]
    with pytest.raises(CorejaxError, match="not an earlier result"):
        corejax.petro.predict(tmp_path / "run", new, new / "=mud.jpg")


@pytest.mark.slow
def test_the_papers_recipe_transfers_freezes_and_keeps_its_best_epoch(slides, finished, tmp_path):
    seen = []
    options = PAPER | {"init": finished, "epochs": 30, "patience": 1, "learning_rate": 0.01}
    metrics = corejax.petro.train(slides, tmp_path, callback=seen.append, **options)
    source = corejax.load_encoder(finished).variables["params"]["backbone"]["conv1"]["kernel"]
    unchanged = [bool((logged.variables["params"]["backbone"]["conv1"]["kernel"] == source).all()) for logged in seen]
    assert [logged.phase for logged in seen[:2]] == ["head", "all layers"] and unchanged[:2] == [True, False]
    trained = corejax.load_encoder(tmp_path)
    losses = [row["validation_loss"] for row in trained.history]
    assert len(losses) < 31 and losses[-1] >= losses[-2] and metrics["split"]["best_epoch"] == np.argmin(losses) + 1
    photos = find_photos(slides)
    ids = group_folds(photos, held_out_splits(photos, 0)[0][0], 0)[0][1]
    crops = Crops(framing.Frames(photos.sources, (46, 35), balance=True), ids, 16)
    logits = logits_of(trained.network, trained.variables, crops)
    assert -log_softmax(logits, 1)[range(len(ids)), photos.class_ids[ids]].mean() == pytest.approx(
        min(losses), rel=1e-4
    )
    assert list(corejax.petro.predict(tmp_path, slides).label[ids]) == [photos.classes[i] for i in logits.argmax(1)]


@pytest.mark.slow
def test_training_resumes_to_the_unbroken_result(slides, tmp_path, monkeypatch):
    options = PAPER | {"learning_rate": 0.01}
    corejax.petro.train(slides, tmp_path / "unbroken", **options)

    def interrupt(logged):
        if logged.phase == "all layers":
            raise KeyboardInterrupt

    monkeypatch.setattr(rolling, "EVERY_S", 0)
    with pytest.raises(KeyboardInterrupt):
        corejax.petro.train(slides, tmp_path / "broken", callback=interrupt, **options)
    assert list(tmp_path.glob("broken/models/*/checkpoints/all layers/3"))
    corejax.petro.train(slides, tmp_path / "broken", **options)
    resumed, unbroken = corejax.load_encoder(tmp_path / "broken"), corejax.load_encoder(tmp_path / "unbroken")
    jax.tree.map(np.testing.assert_array_equal, resumed.variables, unbroken.variables)
    assert resumed.history == unbroken.history


def test_folders_of_lighting_are_not_taken_for_slides(tmp_path):
    laid_out(tmp_path, [f"{label}/{light}/{label}1.png" for label in "ab" for light in ("ppl", "xpl")])
    with pytest.raises(CorejaxError, match="ppl, xpl, which seem not to be slides"):
        find_photos(tmp_path)
    assert list(find_photos(tmp_path, r"\w\d").group_ids) == [0, 0, 1, 1]


def grains(seed, colours):
    """One field of a mosaic of grains. Under other polars they keep their outlines and change their colours."""
    centres = np.random.default_rng(seed).random((400, 2)) * [120, 160]
    nearest = KDTree(centres).query(np.moveaxis(np.indices((120, 160)), 0, -1))[1]
    pixels = np.random.default_rng([seed, colours]).integers(0, 256, (400, 3), np.uint8)[nearest]
    pixels[95:115, 100:155] = np.arange(55)[:, None] // 5 % 2 * 255  # a scale bar, the same in all
    return Image.fromarray(pixels)


def test_one_field_under_two_polarisations_is_one_group(tmp_path, monkeypatch):
    monkeypatch.setattr(fields, "_COMPARED", 5)
    for number in range(12):
        (tmp_path / "ab"[number // 6]).mkdir(exist_ok=True)
        grains(number // 2, number).save(tmp_path / "ab"[number // 6] / f"{number:02}.jpg")
    assert list(find_photos(tmp_path).group_ids) == [number // 2 for number in range(12)]


def test_the_real_polarised_pairs_are_found(shared):
    assert list(find_photos(shared / "polarised").group_ids) == [number // 2 for number in range(46)]


def test_a_file_in_two_classes_is_named(tmp_path):
    shutil.copy(laid_out(tmp_path, ["a/1.jpg", "b/2.jpg"]) / "a/1.jpg", tmp_path / "b/3.jpg")
    with pytest.raises(CorejaxError, match=r"several classes, as a/1.jpg \(a\) and b/3.jpg \(b\)"):
        find_photos(tmp_path)


def test_a_group_table_may_hold_bare_file_names(tmp_path):
    laid_out(tmp_path, ["a/1.jpg", "a/2.jpg", "b/3.JPG"])
    (tmp_path / "slides.csv").write_text("image,slide\n1.jpg,x\n2,y\n3.jpg,x\n")
    assert list(find_photos(tmp_path).group_ids) == [0, 1, 0]
    (tmp_path / "slides.csv").write_text("image,slide\n7.jpg,x\n")
    with pytest.raises(CorejaxError, match="names none of the images"):
        find_photos(tmp_path)


def test_the_order_of_a_tables_rows_moves_no_fold(slides, tmp_path):
    rows = pd.DataFrame(
        [(path, *path.parts[-3:-1]) for path in slides.glob("*/*/[!.]*.png")], columns=["image", "label", "group"]
    )
    folds = []
    for seed in range(2):
        rows.sample(frac=1, random_state=seed).to_csv(tmp_path / "t.csv", index=False)
        photos = find_photos(tmp_path / "t.csv")
        folds.append([{photos.names[i] for i in held_out} for _, held_out in held_out_splits(photos, 0)])
    assert folds[0] == folds[1]


@pytest.mark.slow
def test_confidence_is_what_the_held_out_photographs_bear_out(tmp_path):
    """The labels are unrelated to the pictures, so a confident answer would be wrong half of the time."""
    laid_out(tmp_path / "set", [f"{'ab'[number % 2]}/{number}.jpg" for number in range(80)])
    corejax.petro.train(tmp_path / "set", tmp_path / "run", **FEATURES)
    assert corejax.petro.predict(tmp_path / "run", tmp_path / "set").confidence.mean() == pytest.approx(0.5, abs=0.15)


def test_predict_overwrites_only_its_own_untouched_result(slides, tmp_path):
    corejax.petro.train(slides, tmp_path / "run", **FEATURES)
    out = tmp_path / "notes.csv"
    for images in (slides / "mud", slides):
        corejax.petro.predict(tmp_path / "run", images, out)
    for text in (out.read_text().replace(",mud,", ",silt,", 1), "\nmy notes\n"):
        out.write_text(text)
        with pytest.raises(CorejaxError, match="not an earlier result"):
            corejax.petro.predict(tmp_path / "run", slides, out)
        assert out.read_text() == text


@pytest.mark.slow
def test_slides_get_one_verdict_and_a_map_finds_each_half_of_a_photograph(tmp_path):
    def save(name, pixels):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / name)

    for seed in range(12):
        save(f"set/{['mud', 'silt'][seed % 2]}/{seed}/0.png", noise(96, 128, seed) // (1 if seed % 2 else 8))
    for seed, name in enumerate(["A/mud1", "A/mud2", "A/silt", "B/silt"]):
        save(f"new/{name}.png", noise(96, 128, seed) // (8 if "mud" in name else 1))
    save("halves.png", np.hstack([noise(96, 64) // 8, noise(96, 64)]))
    corejax.petro.train(tmp_path / "set", tmp_path / "run", **FEATURES | {"input_px": 96})
    corejax.petro.predict(tmp_path / "run", tmp_path / "new", tmp_path / "p.csv")
    assert pd.read_csv(tmp_path / "p.slides.csv").to_numpy().tolist() == [["A", "mud", 3, 2], ["B", "silt", 1, 1]]
    corejax.petro.predict(tmp_path / "run", tmp_path / "halves.png", maps=tmp_path / "maps.html")
    assert (
        re.findall(r'<span title="(\w+)"', (tmp_path / "maps.html").read_text()) == ["mud", "mud", "silt", "silt"] * 3
    )


def test_the_page_counts_the_mistakes_and_shows_them_all(tmp_path):
    laid_out(tmp_path / "set", [f"{'ab'[slide % 2]}/{slide}/{i}.jpg" for slide in range(20) for i in range(3)])
    corejax.petro.train(tmp_path / "set", tmp_path / "run", **FEATURES)
    wrong = pd.read_csv(tmp_path / "run" / "held_out.csv").query("label != true_label")
    page = (tmp_path / "run" / "report.html").read_text()
    assert len(wrong) > 15 and f"{len(wrong)} of the 60 held-out" in page and page.count("Labelled <b>") == len(wrong)
    assert all(f"Slide {slide}: {count} of 3 wrong" in page for slide, count in wrong.slide.value_counts().items())


def test_texture_is_the_signed_root_of_the_covariances():
    x = np.random.default_rng(0).standard_normal((2, 50, 128), np.float32)
    found, covariance = np.asarray(texture_pool(x))[1], np.cov(x[1].T, bias=True)
    wanted = np.concatenate([np.roll(covariance, -shift, 1).diagonal() for shift in range(24)])
    np.testing.assert_allclose(found[:128], x[1].mean(0), atol=1e-6)
    np.testing.assert_allclose(np.sign(found[128:]) * found[128:] ** 2, wanted, atol=1e-5)
