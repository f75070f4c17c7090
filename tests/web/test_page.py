"""The page, as a user meets it in Chromium."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from legibility import PHONE, faults_of
from PIL import Image
from playwright.sync_api import expect
from tiny_models import make_texts, tone

import everlearn

MARKUP = '<img src=x onerror="document.title=1">'
COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200)}


def paint(path, colour, seed):
    blocks = np.random.default_rng(seed).normal(colour, 22, (8, 8, 3)).clip(0, 255)
    Image.fromarray(blocks.astype(np.uint8)).resize((16, 16), Image.NEAREST).save(path)
    return path


@pytest.fixture(scope="module")
def made(tmp_path_factory, model_folder):
    """An index of 3 × 45 pictures in three groups, and one of 300 texts with metadata."""
    folder = tmp_path_factory.mktemp("made")
    (folder / "pile").mkdir()
    for seed in range(135):
        name = list(COLOURS)[seed % 3]
        paint(folder / "pile" / f"{name}-{seed:03}.png", COLOURS[name], seed)
    pixels = everlearn.load(torch.nn.Flatten(), preprocessing={"size": 16})
    everlearn.cluster(everlearn.index(pixels, folder / "pile", folder / "pictures"), count=3)
    table = {"text": [MARKUP, "w" * 300, *make_texts(2, 149, seed=0)[0]], MARKUP: range(300)}
    pd.DataFrame(table | {"label": [MARKUP, "x" * 200, None] * 100}).to_csv(
        folder / "texts.csv", index=False
    )
    everlearn.index(
        model_folder("bert"), folder / "texts.csv", folder / "texts", text_column="text"
    )
    return folder, pixels


@pytest.fixture
def pictures(made, tmp_path):
    return everlearn.Index(shutil.copytree(made[0] / "pictures", tmp_path / "index"), made[1])


@pytest.fixture
def texts(made, tmp_path):
    return everlearn.Index(shutil.copytree(made[0] / "texts", tmp_path / "index"))


def ids(index, colour=""):
    return [item.id for item in index.items().items if item.id.split("/")[-1].startswith(colour)]


def labels(index):
    return {item.id: item.label for item in index.items().items if item.label}


def label_by_colour(index, colours=COLOURS):
    for colour in colours:
        index.relabel(colour, ids(index, colour))


def press(page, *keys):
    """Like a user, wait for the screen between keys."""
    for key in keys:
        page.keyboard.press(key)
        expect(page.locator("#working")).to_be_hidden()


def enter(page, text):
    page.keyboard.type(text)
    page.keyboard.press("Enter")


def shown_ids(page):
    return page.locator("figcaption span:visible").evaluate_all("all => all.map(s => s.title)")


def test_a_whole_group_opens_with_its_least_typical_members_first(page, visit, pictures):
    visit(pictures, token="a-secret-that-is-long")
    press(page, "2", "ArrowRight", "o")
    expect(page.locator("#browse h2")).to_contain_text("45 items")
    shown, group = shown_ids(page), pictures.clusters()[0]
    assert sorted(shown) == sorted(item.id for item in pictures.items(cluster=1).items)
    assert shown[:-9:-1] == [item.id for item in group.typical]
    expect(page.locator("#browse img").first).to_have_js_property("naturalWidth", 16)
    assert page.locator("#browse img").count() < 45  # the rest load when they come near


def test_selecting_labelling_undoing_and_removing(page, visit, pictures):
    visit(pictures)
    every, cards = ids(pictures), page.locator("#browse .content")
    cards.nth(1).click()
    cards.nth(4).click(modifiers=["Shift"])
    press(page, "l")
    enter(page, "four")
    expect(page.locator("#about")).to_contain_text("4 labelled")
    assert labels(pictures) == dict.fromkeys(every[1:5], "four")
    assert (
        page.locator("#browse [list]").first.evaluate("box => box.list.options[0].value") == "four"
    )
    page.select_option("[name=label]", "none")
    expect(page.locator("#browse h2")).to_have_text("131 items")
    page.click("text=Select all that match")
    page.fill("#selection input", "rest")
    press(page, "Enter")
    expect(page.locator("#browse h2")).to_have_text("No items match")
    press(page, "u")
    expect(page.locator("#browse h2")).to_have_text("131 items")
    press(page, "]", "ArrowRight", " ", "Shift+ArrowRight", "Delete", "Enter")
    assert len(pictures) == 135  # Enter alone keeps them
    press(page, "Delete", "Tab", "Enter")
    expect(page.locator("#browse h2")).to_have_text("129 items")
    assert ids(pictures) == every[:64] + every[66:]


def test_saving_one_groups_name_keeps_the_others(page, visit, pictures):
    visit(pictures)
    press(page, "2")
    boxes = page.locator(".tiles input")
    for number, name in enumerate(("one", "two", "three")):
        boxes.nth(number).fill(name)
    press(page, "Enter")
    expect(page.locator(".tiles .labels").last).to_contain_text("three")
    assert [box.input_value() for box in boxes.all()] == ["one", "two", ""]
    page.on("dialog", lambda warning: warning.accept())
    page.reload()
    expect(boxes.first).to_have_value("one")
    pictures.cluster(count=2)
    boxes.first.press("Enter")
    expect(page.locator(".tiles small").first).to_contain_text("Not saved")
    page.click("text=2 labels not saved")
    assert [box.input_value() for box in page.locator("#drafts input").all()] == ["one", "two"]
    assert set(labels(pictures).values()) == {"three"}
    page.get_by_text("Discard").first.click()
    expect(page.locator("#unsaved")).to_contain_text("1 label not saved")


def test_a_label_that_was_not_saved_says_so_and_enter_tries_again(page, visit, pictures):
    visit(pictures)
    page.route("**/api/labels*", lambda route: route.fulfill(status=502), times=1)
    page.locator("#browse [list]").first.click()
    enter(page, "kept")
    status = page.locator("#browse small").first
    expect(status).to_have_text(re.compile(r"^Not saved\. \D+$"))
    assert (labels(pictures), faults_of(page)) == ({}, [])
    press(page, "Enter")
    expect(status).to_have_text("Saved by you")
    page.keyboard.type("next")
    page.click("text=Map")  # leaving the box saves it
    expect(page.locator("#about")).to_contain_text("2 labelled")
    assert labels(pictures) == dict(zip(ids(pictures), ["kept", "next"], strict=False))


def test_a_query_is_shown_and_its_answer_follows_the_labels(page, visit, pictures, tmp_path):
    label_by_colour(pictures, ["red"])
    visit(pictures)
    page.locator("#browse .card").last.scroll_into_view_if_needed()
    dropped = page.evaluate_handle(
        """bytes => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], "blue.tif"));
            return transfer;
        }""",
        list(paint(tmp_path / "blue.tif", COLOURS["blue"], 1000).read_bytes()),
    )
    page.dispatch_event("main", "drop", {"dataTransfer": dropped})
    verdict = page.locator("#verdict")
    expect(verdict).to_have_text("Unknown")
    expect(page.locator("#query img")).to_be_in_viewport()
    assert faults_of(page) == []
    press(page, "a", "l")
    enter(page, "blue")
    expect(page.locator("#search .card [list]").first).to_have_value("blue")
    expect(page.locator("#query")).to_contain_text(re.compile("(likely|label is) blue"))
    page.set_input_files("#file", {"name": "x.png", "mimeType": "image/png", "buffer": b"no"})
    expect(page.locator("#failure")).to_contain_text("not an image")
    assert (verdict.text_content(), shown_ids(page)) == ("", [])
    (tmp_path / "huge.png").write_bytes(bytes(33 << 20))
    page.set_input_files("#file", tmp_path / "huge.png")
    expect(page.locator("#failure")).to_contain_text("at most 32 MiB")


def test_a_slow_answer_never_replaces_a_newer_one(page, visit, texts):
    visit(texts)
    held = []
    page.route("**/api/search*", lambda route: held.append(route), times=1)
    press(page, "6", "/")
    with page.expect_request("**/api/search*"):
        enter(page, "w" * 300)
    page.fill("#text", MARKUP)
    press(page, "Enter")
    held[0].continue_()
    page.wait_for_timeout(300)
    expect(page.locator("#search .card .content").first).to_have_text(MARKUP)
    expect(page.locator("#query .content")).to_have_text(MARKUP)


def test_more_like_this_and_back(page, visit, pictures):
    visit(pictures)
    press(page, "ArrowRight", "m")
    assert shown_ids(page) == [r.id for r in pictures.search(like=ids(pictures)[0], k=24).results]
    page.go_back()
    expect(page.locator("#browse h2")).to_be_visible()


def test_working_through_suggestions(page, visit, pictures):
    suggested = [item.id for item in pictures.suggest(12).items]
    visit(pictures)
    press(page, "3", "ArrowRight", "Enter")
    for done, name in enumerate(("a", "b"), 1):
        enter(page, name)
        expect(page.locator("#suggest h2")).to_have_text(f"{done} of 12 labelled")
    assert labels(pictures) == {suggested[0]: "a", suggested[1]: "b"}


def test_working_through_the_audit(page, visit, pictures, tmp_path):
    label_by_colour(pictures)
    wrong, original = ids(pictures, "red")[:2]
    pictures.relabel("blue", wrong)
    pictures.add(shutil.copy(original, tmp_path / "copy.png"))
    visit(pictures)
    press(page, "4", "ArrowRight", "y")
    expect(page.locator("#audit [list]").first).to_have_value("red")
    expect(page.locator("#audit .accept").first).to_be_hidden()
    assert labels(pictures)[wrong] == "red"
    press(page, "c", "a")
    chosen = page.locator("#audit .card:has(:checked) figcaption").all_inner_texts()
    assert any("copy.png" in caption for caption in chosen)  # the labelled one is kept


def test_selecting_from_the_map(page, visit, pictures):
    visit(pictures)
    press(page, "5")
    points = page.evaluate("fetch('api/map').then(answer => answer.json())")["points"]
    point, box = points[0], page.locator("canvas").bounding_box()
    place = {a: 14 + point[a] * (box[side] - 30) for a, side in (("x", "width"), ("y", "height"))}
    page.locator("canvas").click(position=place)
    expect(page.locator("#map .card").first).to_be_visible()
    press(page, "l")
    enter(page, "spot")
    expect(page.locator("#message")).to_contain_text("Labelled")
    group = {item.id for item in pictures.items(cluster=point["cluster"]).items}
    assert point["id"] in labels(pictures).keys() & group and labels(pictures).keys() <= group
    page.locator("#brush").fill("120")
    press(page, "Escape", "/", *["ArrowLeft", "ArrowUp"] * 12)
    press(
        page, *["ArrowRight"] * round(place["x"] / 60), *["ArrowDown"] * round(place["y"] / 60), " "
    )
    expect(page.locator("#selection")).to_be_visible()


def test_filters_on_text_and_metadata(page, visit, texts):
    visit(texts)
    page.select_option("[name=operator]", "<=")
    page.fill("[name=value]", "29")
    press(page, "Enter")
    expect(page.locator("#browse h2")).to_have_text("30 items")
    page.select_option("[name=source]", "data")
    expect(page.locator("#browse h2")).to_have_text("20 items")
    page.fill("[name=text]", "ONERROR")
    expect(page.locator("#browse .content")).to_have_text([MARKUP])


def test_messages_are_words_and_close(page, visit, pictures):
    page.clock.install()
    visit(pictures)
    press(page, "2")
    page.fill("#count", "500")
    press(page, "Enter")
    expect(page.locator("#message")).to_contain_text("from 2 to 135")
    assert faults_of(page) == []
    page.clock.run_for(20_000)
    expect(page.locator("#message")).to_be_hidden()


def test_every_view_is_legible_and_keeps_markup_as_text(page, visit, texts):
    texts.cluster(count=128)
    visit(texts)
    for size in (page.viewport_size, PHONE):
        page.set_viewport_size(size)
        for keys in ("1a", "3", "4", "5", "1m", "2"):
            press(page, keys[0], "ArrowRight", *keys[1:])
            assert faults_of(page) == [], keys
        assert page.evaluate("document.body.scrollHeight") < 7000
    expect(page.locator("#groups h2")).to_have_text("128 groups")
    assert (page.locator("img").count(), page.title()) == (0, "everlearn")


def test_clips_play(page, visit, tmp_path, model_folder):
    (tmp_path / "clips").mkdir()
    for hertz in (300, 500):
        soundfile.write(tmp_path / "clips" / f"{hertz}.aiff", tone(hertz, 0.5), 16000)
    visit(
        everlearn.Index(
            everlearn.index(model_folder("wav2vec2"), tmp_path / "clips", tmp_path / "i")
        )
    )
    press(page, "ArrowRight", "p")
    expect(page.locator("audio")).to_have_js_property("ended", True)
    expect(page.locator("audio")).to_have_js_property("duration", 0.5)
