"""The report in a browser."""

import json
import shutil

import pytest

from qspt.codec import load_codec
from qspt.data import open_corpus
from qspt.eval.report import write_report
from qspt.eval.tasks import evaluate_codec

NAME = "<script>document.title='ran'</script>" + "long" * 20


@pytest.fixture(scope="module")
def report(plugins, tones, scoring, tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    for number, (name, codec) in enumerate(
        [(NAME, "Loudness"), ("bits", "Companding"), ("fails", "Companding")]
    ):
        options = scoring("wer", "stoi", "sim", cache=folder / "cache")
        evaluate_codec(
            open_corpus(tones), load_codec(f"companding:{codec}"), folder / str(number), options, name, [1, 2]
        )
    values = json.loads((folder / "2/results.json").read_text())
    values["systems"][2]["metrics"]["stoi"].update(value=0.999, failed=1)
    (folder / "2/results.json").write_text(json.dumps(values))
    return write_report([folder / str(number) for number in range(3)], folder / "report")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (
        program := next(
            filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
        )
    ):
        pytest.skip("no Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser, report):
    page, trouble = browser.new_context(offline=True).new_page(), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request))
    page.goto(report.as_uri())
    yield page
    page.context.close()
    assert not trouble


def test_a_click_sorts_best_first_with_the_truth_on_top_and_failures_last(page):
    table = page.locator("table").first
    heading, names = table.get_by_role("button", name="STOI"), table.locator("tbody th")
    heading.click()
    assert names.all_text_contents() == ["Ground truth", "bits", NAME, "fails"]
    heading.click()
    assert names.all_text_contents() == ["Ground truth", NAME, "bits", "fails"]
    published = page.locator("#published table").first
    published.get_by_role("button", name="UTMOS").click()
    assert published.locator("tbody th").first.text_content() == "Q-SPT"
    assert page.title() == "qspt leaderboard"


def test_pictures_and_sound_load_offline(page):
    loaded = """async () => {
        const images = [...document.images], sound = document.querySelector("audio");
        await Promise.all(images.map((image) => { image.loading = "eager"; return image.decode(); }));
        sound.preload = "auto";
        await new Promise((oncanplay, onerror) => Object.assign(sound, {oncanplay, onerror}).load());
        return [images.length, images[0].naturalHeight, sound.duration];
    }"""
    images, height, seconds = page.evaluate(loaded)
    assert images >= 4 * 7 and height == 161 and seconds == pytest.approx(1.2)


def test_the_plot_puts_more_bits_to_the_right_and_higher_scores_above(page):
    plot = page.get_by_role("img", name="STOI against bitrate")
    few, many = (plot.locator(".point", has_text=f"bits, n_q = {n_q}").bounding_box() for n_q in (1, 2))
    tones = plot.locator(".point", has_text="long, n_q = 2").bounding_box()
    assert tones["x"] < few["x"] < many["x"] and many["y"] < tones["y"]
    assert plot.locator(".hollow").count() == 1


@pytest.mark.parametrize("width", [360, 1280])
def test_only_tables_scroll_sideways(page, width):
    page.set_viewport_size({"width": width, "height": 700})
    page.evaluate("document.querySelectorAll('details').forEach((each) => { each.open = true; })")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
