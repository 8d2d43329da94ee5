import subprocess
import sys
import urllib.error
import urllib.request

import pandas as pd
import pytest

import corejax
from corejax import CorejaxError
from corejax.app import cli
from corejax.app.labelling.serving import serving


@pytest.fixture
def unlabelled(run):
    (run / "label-history.jsonl").unlink()
    return run


def saved(run):
    return pd.read_csv(run / "labels.csv")


def opened(browser, address):
    page = browser.new_page(viewport={"width": 1400, "height": 800})
    page.on("pageerror", lambda error: pytest.fail(str(error)))
    with page.expect_response("**/cells/0/0"):
        page.goto(address)
    page.wait_for_selector(".card")
    return page


def add_class(page, name):
    page.fill("#class-name", name)
    page.keyboard.press("Enter")
    page.locator("[aria-pressed=true] .name").get_by_text(name, exact=True).wait_for()
    page.keyboard.press("Escape")


def expect_labels(page, count):
    page.locator("#score").get_by_text(f"{count} labels.").wait_for()
    page.locator("#status").get_by_text("Saved", exact=True).wait_for()


def spot(page, row, column):
    """Where a patch of the first section is on the page."""
    box = page.locator("#core").bounding_box()
    size = (box["width"] - 116) / 20
    return box["x"] + 104 + (column + 0.5) * size, box["y"] + (row + 0.5) * size


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end)
    page.mouse.up()


def test_click_brush_interval_undo_rename_and_a_second_tab(browser, unlabelled):
    with serving(unlabelled) as address:
        page, other = opened(browser, address), opened(browser, address)
        add_class(page, "<b>rock</b>")
        page.mouse.click(*spot(page, 2, 3))
        expect_labels(page, 1)
        assert saved(unlabelled).to_numpy().tolist() == [["generated-1", 0.025, 35.0, "<b>rock</b>", "section-0000", 2]]
        add_class(other, "=vein")
        with page.expect_response(lambda response: "/cells/" in response.url and response.json()["cells"][0][4] >= 0):
            drag(other, spot(other, 5, 0), spot(other, 5, 4))  # the first tab then gets predictions too
        expect_labels(other, 6)
        page.keyboard.press("2")
        drag(page, spot(page, 9.6, -2), spot(page, 12.4, -2))
        expect_labels(page, 66)
        assert saved(unlabelled).query("depth_m > 0.1").groupby("depth_m").size().to_dict() == {
            0.105: 20,
            0.115: 20,
            0.125: 20,
        }
        page.keyboard.press("z")
        expect_labels(page, 6)
        page.once("dialog", lambda dialog: dialog.accept("gabbro"))
        page.get_by_title("Rename").first.click()
        other.get_by_text("gabbro", exact=True).wait_for()
        page.reload()
        page.locator("#score").get_by_text("6 labels.").wait_for()
    assert saved(unlabelled).label.value_counts().to_dict() == {"'=vein": 5, "gabbro": 1}
    assert corejax.classify(unlabelled)["classes"] == ["=vein", "gabbro"]


def test_suggestions_more_like_this_and_a_killed_server(browser, unlabelled):
    command = [sys.executable, "-m", "corejax", "label", str(unlabelled), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            page = opened(browser, server.stdout.readline().strip())
            add_class(page, "a")
            page.locator(".card .picture").first.click()
            expect_labels(page, 1)
            page.get_by_text("similar").nth(1).click()
            page.get_by_text("Label 25 as a").wait_for()
            page.locator(".card .picture").first.click()
            page.get_by_text("Label 24 as a").click()
            expect_labels(page, 25)
        finally:
            server.kill()
    page.mouse.click(*spot(page, 2, 3))
    page.get_by_text("Not saved").wait_for()
    assert len(saved(unlabelled)) == 25


def test_only_our_own_page_is_answered(run):
    def status(address, **headers):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            return opener.open(
                urllib.request.Request(address, headers={k.replace("_", "-"): v for k, v in headers.items()})
            ).status
        except urllib.error.HTTPError as error:
            return error.code

    with serving(run) as address:
        assert address.startswith("http://127.0.0.1:")
        assert (
            status(address + "state") == status(address + "state", Host="localhost:9999") == 200
        )  # as through a tunnel
        assert (
            status(address + "state", Origin="https://example.org")
            == status(address + "state", Sec_Fetch_Site="cross-site")
            == 403
        )
        assert (
            status(address + "state", Host="example.org") == 400 and status(address.rsplit("/", 2)[0] + "/state") == 404
        )
        with pytest.raises(CorejaxError, match="being labelled already"), serving(run):
            pass


def test_suggestions_as_a_table_that_classify_reads(unlabelled, hole, tmp_path):
    cli.main(["suggest", str(unlabelled), "--out", str(tmp_path / "s.csv"), "--count", "20"])
    first = pd.read_csv(tmp_path / "s.csv").drop(columns="label").merge(pd.read_csv(hole.truth))
    assert len(first) == 20 and first.label.nunique() >= 5
    first.to_csv(tmp_path / "s.csv", index=False)
    assert corejax.classify(unlabelled, tmp_path / "s.csv")["labels"]["patches"] == 20
    second = corejax.suggest(unlabelled, count=20)
    assert second.patch.nunique() == 20 and not set(second.patch) & set(first.patch)
    foam = pd.read_csv(hole.truth).label == "foam"
    assert foam[corejax.suggest(unlabelled, like=int(foam[foam].index[foam.sum() // 2]), count=10).patch].mean() >= 0.8


def test_a_second_class_name_typed_at_once_fires_no_shortcut(browser, unlabelled):
    with serving(unlabelled) as address:
        page = opened(browser, address)
        add_class(page, "a")
        page.mouse.click(*spot(page, 2, 3))
        expect_labels(page, 1)
        page.click("#class-name")
        page.keyboard.type("quartz\nzeolite\n", delay=30)
        page.locator("[aria-pressed=true] .name").get_by_text("zeolite").wait_for()
        assert page.locator(".name").all_inner_texts() == ["a", "quartz", "zeolite"] and len(saved(unlabelled)) == 1


def test_undo_and_accepting_similar_patches_spare_another_tabs_labels(browser, unlabelled):
    with serving(unlabelled) as address:
        page, other = opened(browser, address), opened(browser, address)
        add_class(page, "a")
        page.mouse.click(*spot(page, 2, 3))
        expect_labels(page, 1)
        add_class(other, "b")
        with page.expect_response("**/cards*like*") as similar:
            page.mouse.click(*spot(page, 2, 3), button="right")
        other.mouse.click(*spot(other, 2, 3))
        shown = similar.value.json()["cards"][1]["patch"]
        other.request.post(address + "label", data={"patches": [shown], "label": "b"})
        expect_labels(other, 2)
        page.keyboard.press("z")
        page.get_by_text("as a", exact=False).click()
        expect_labels(page, 25)
    assert saved(unlabelled).label.value_counts().to_dict() == {"a": 23, "b": 2}


def test_a_failed_save_stays_on_the_screen_until_it_is_saved(browser, unlabelled):
    with serving(unlabelled) as address:
        page = opened(browser, address)
        for number in range(30):
            page.request.post(address + "class", data={"name": f"class {number}"})
        add_class(page, "a")
        page.route("**/label", lambda route: route.fulfill(status=400, json={"error": "the disk is full"}), times=1)
        page.mouse.click(*spot(page, 2, 3))
        page.mouse.click(*spot(page, 4, 3))
        page.locator("#score").get_by_text("1 labels.").wait_for()
        notice = page.get_by_text("Not saved: 1 change, because the disk is full").bounding_box()
        assert 0 < notice["y"] < 800 - notice["height"] and page.locator("#status").inner_text() == ""
        page.get_by_text("Try again").click()
        expect_labels(page, 2)
        assert page.locator("#failure").is_hidden()
