import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from typer.testing import CliRunner

import jaxtrack as jt
from jaxtrack.cli import app
from jaxtrack.tracking.pin_tables import drop_superseded_pins, resolve_pins


@pytest.fixture
def page():
    """A page of Chromium. A script error, a blocked resource or a network request fails the test."""
    with sync_playwright() as playwright:
        arguments = ["--disable-gpu", "--disable-background-networking"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=arguments)
        page, problems = browser.new_page(viewport={"width": 1440, "height": 860}), []
        page.on("pageerror", problems.append)
        page.on("console", problems.append)
        page.on("request", lambda request: request.url.startswith("http") and problems.append(request))
        yield page
        assert not problems


def save_pins(page, path):
    with page.expect_download() as download:
        page.keyboard.press("Control+s")
    download.value.save_as(path)
    return jt.io.read_plain(path)


def get_current_id(page):
    return int(page.locator(".current").get_attribute("data-id"))


def test_keyboard_review_of_hacat_is_honoured_by_track(page, data, tmp_path):
    def run_track(name, *options):
        movie = data / "masks" / "hacat"
        arguments = [
            "track",
            movie / "masks",
            "--images",
            movie / "images",
            "-o",
            tmp_path / f"{name}.csv",
            "--report",
        ]
        assert (
            CliRunner().invoke(app, [*map(str, [*arguments, *options])], catch_exceptions=False).exit_code
            == 0
        )
        page.goto((tmp_path / f"{name}.html").as_uri())
        return jt.read(tmp_path / f"{name}.csv").set_index("id")

    def answer_next(key, label):
        """Go down the gallery to the next decision that offers `label`, and press `key`."""
        while not page.locator(".current button", has_text=label).count():
            previous = get_current_id(page)
            page.keyboard.press("ArrowDown")
            assert get_current_id(page) != previous
        cell = get_current_id(page)
        page.keyboard.press(key)
        return cell

    before = run_track("first")
    expect(page.locator(".current canvas[data-drawn]")).to_be_visible()
    relinked = answer_next("1", "1 It comes from")
    answer_next("f", "It is not a cell")
    page.keyboard.press("u")
    page.click("[data-gallery=divisions]")
    page.locator(".card").nth(6).click()
    accepted, rejected = answer_next("a", "No division"), answer_next("r", "No division")
    page.screenshot(path=tmp_path / "report.png")

    page.reload()
    pins = save_pins(page, tmp_path / "pins.csv")
    assert pins["pin"].tolist() == ["link", "link", "link", "no division"]
    after = run_track("second", "--pins", tmp_path / "pins.csv")
    assert after["parent"][relinked] == pins["parent"][0] != before["parent"][relinked]
    assert (after["parent"] == before["parent"][accepted]).sum() == 2
    assert (after["parent"] == before["parent"][rejected]).sum() < 2
    # The second report starts from the pins in force, so that saving again loses none.
    assert resolve_pins(save_pins(page, tmp_path / "again.csv"), after.reset_index()).equals(
        resolve_pins(pins, after.reset_index())
    )


TEXT = '=cmd(),"</script><img src=x onerror=alert(1)>'


@pytest.fixture
def colony(page, tmp_path):
    """An open report of a table with uncertain links, large ids, and markup in every text."""
    table = jt.simulate.colony(frames=8, cells=20)
    table = table.assign(
        id=table["id"] + 2**60,
        parent=np.where(table["parent"] < 0, -1, table["parent"] + 2**60),
        probability=np.where(table["frame"] == 5, 0.6, 1.0),
        track=table["track"].astype(str) + TEXT,
        movie=TEXT,
    )
    jt.report.write_report(tmp_path / "report.html", table, title=TEXT)
    page.goto((tmp_path / "report.html").as_uri())
    return table


def test_text_stays_text_and_random_answers_never_contradict(page, colony, tmp_path):
    expect(page.locator("h1")).to_have_text(TEXT)
    expect(page.locator(".current b")).to_contain_text(TEXT)
    for key in np.random.default_rng(0).choice([*"aarr1122nfmsu", "ArrowUp", "ArrowUp"], 80):
        page.keyboard.press(key)
    pins = save_pins(page, tmp_path / "pins.csv")
    assert pd.read_csv(tmp_path / "pins.csv")["movie"].eq(f"'{TEXT}").all() and len(pins) > 5
    resolved = resolve_pins(pins, colony)
    assert resolved["id"].tolist() == pins["id"].tolist()
    assert len(drop_superseded_pins(resolved)) == len(pins)
    assert resolve_pins(pins.drop(columns="id"), colony).equals(resolved)


def test_cell_chosen_in_the_tree_gets_a_parent_picked_in_the_movie(page, colony, tmp_path):
    page.click("#tree")
    page.keyboard.press("c")
    cell = colony.set_index("id").loc[get_current_id(page)]
    expect(page.locator("#title")).to_contain_text(f"frame {cell['frame']}")
    page.keyboard.press("p")
    box = page.locator("#movie").bounding_box()
    page.click("#movie", position={"x": box["width"] / 2 + 23, "y": box["height"] / 2 - 16})
    (pin,) = save_pins(page, tmp_path / "pins.csv").itertuples()
    assert (pin.id, pin.pin, pin.parent_frame) == (cell.name, "link", cell["frame"] - 1)
