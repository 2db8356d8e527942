import csv
import json
import re
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
import soundfile
from PIL import Image

from qspt.codec import load_codec
from qspt.data import open_corpus
from qspt.eval.metrics.wer import Wer
from qspt.eval.report import escaping, write_report
from qspt.eval.report.spectrogram import write_spectrogram
from qspt.eval.tasks import evaluate_audio, evaluate_codec

AWKWARD = "=<img src=x> *a* | [b](c) \\input{d} 5% & $e_f$\nnext"


class Page(HTMLParser):
    """A page's tags, its text, and each table as rows of cell texts."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.tables, self.in_cell = [], "", [], False
        self.feed(path.read_text())
        self.tables = [[[" ".join(cell.split()) for cell in row] for row in table] for table in self.tables]

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "table":
            self.tables.append([])
        elif tag == "tr":
            self.tables[-1].append([])
        elif tag in ("td", "th"):
            self.tables[-1][-1].append("")
            self.in_cell = True
        elif self.in_cell:
            self.handle_data({"sup": " #", "small": " "}.get(tag, ""))

    def handle_endtag(self, tag):
        self.in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text += data
        if self.in_cell:
            self.tables[-1][-1][-1] += data


@pytest.fixture(scope="module")
def evaluated(plugins, tones, scoring, tmp_path_factory):
    out = tmp_path_factory.mktemp("evaluated")
    evaluate_codec(
        open_corpus(tones), load_codec("companding:Companding"), out, scoring("wer", "pesq_wb", "sim")
    )
    return out


@pytest.fixture
def variant(evaluated, tmp_path, results):
    """A copy of the evaluation under another name, with the given WER, after `edit(results)`."""

    def make(name, wer, failed=0, edit=lambda values: None, **facts):
        folder = shutil.copytree(evaluated, tmp_path / f"run{len(list(tmp_path.iterdir()))}")
        values = results(folder)
        for system in values["systems"][1:]:
            system.update(name=name, **facts)
            system["metrics"]["wer"].update(value=wer, low=wer - 1, high=wer + 1, failed=failed)
        edit(values)
        (folder / "results.json").write_text(json.dumps(values))
        return folder

    return make


def scores(report, metric="wer", n_q=8, name="leaderboard"):
    with (report / f"{name}.csv").open(newline="") as file:
        return [row for row in csv.DictReader(file) if row["metric"] == metric and row["n_q"] == str(n_q)]


def test_the_table_is_laid_out_like_the_papers_and_failures_are_not_ranked(qspt, variant, tmp_path):
    runs = [variant("b", 9), variant("a", 5), variant("fails", 2, failed=1), variant("saw", 1, trained_on=2)]
    status, printed, _ = qspt("report", *runs, runs[0], "--out", tmp_path / "report")
    assert (status, printed.strip()) == (0, str(tmp_path / "report/index.html"))
    groups, headings, truth, *rows = Page(tmp_path / "report/index.html").tables[0]
    assert groups == ["", "", "Bitrate (kbps)", "n_q = 1", "n_q = 8"]
    assert headings == ["System", "Hz", "n_q = 1", "n_q = 8", "WER ↓", "SIM ↓", "WER ↓", "PESQ-WB ↑", "SIM ↑"]
    assert (truth[0], rows[0][2:4]) == ("Ground truth", ["16.000", "128.000"])
    assert [row[6] for row in rows] == [
        "9.00 #2 [8.00, 10.00]",
        "5.00 #1 [4.00, 6.00]",
        "2.00 [1.00, 3.00] 1 failed",
        "1.00 [0.00, 2.00]",
    ]
    assert [row["rank"] for row in scores(tmp_path / "report")] == ["2", "1", "", ""]
    markdown, latex = ((tmp_path / f"report/leaderboard.{kind}").read_text() for kind in ("md", "tex"))
    assert "| **5.00** [4.00, 6.00] |" in markdown and "| 2.00 [1.00, 3.00], 1 failed |" in markdown
    assert r"\textbf{5.00}" in latex and r"\textbf{2.00}" not in latex and "(1 failed)" in latex


def test_higher_is_better_for_pesq(variant, tmp_path):
    worse = variant(
        "worse", 5, edit=lambda values: values["systems"][2]["metrics"]["pesq_wb"].update(value=1)
    )
    write_report([worse, variant("better", 5)], tmp_path / "report")
    assert [row["rank"] for row in scores(tmp_path / "report", "pesq_wb")] == ["2", "1"]


def test_lower_similarity_is_better_with_one_stream_and_worse_with_eight(variant, tmp_path):
    def unlike(values):
        for system in values["systems"][1:]:
            system["metrics"]["sim"].update(value=-0.5)

    write_report([variant("unlike", 5, edit=unlike), variant("alike", 5)], tmp_path / "report")
    assert [[row["rank"] for row in scores(tmp_path / "report", "sim", n)] for n in (1, 8)] == [
        ["1", "2"],
        ["2", "1"],
    ]


@pytest.fixture
def misheard(scoring, make_corpus, tmp_path, monkeypatch):
    """Evaluates files for eight speakers' clips. `errors` holds the judge's word errors on each."""
    manifest = make_corpus(tmp_path / "corpus", [0.3 + n / 100 for n in range(8)])
    rows = [json.loads(line) | {"speaker": str(n), "text": "a b c"} for n, line in enumerate(manifest.open())]
    manifest.write_text("".join(json.dumps(row) + "\n" for row in rows))

    def evaluate(name, errors):
        (tmp_path / name).mkdir()
        for row, count in zip(open_corpus(manifest), errors):
            soundfile.write(tmp_path / name / f"{row.id}.wav", row.read(16_000)[: 4000 + count], 16_000)
        heard = {
            4000 + count: "a " + "x " * count + "c" * bool(count) + "b c" * (not count) for count in errors
        }
        monkeypatch.setattr(Wer, "measure", lambda self, wave, _: heard.get(len(wave), "a b c"))
        evaluate_audio(
            open_corpus(manifest), tmp_path / name, tmp_path / f"eval-{name}", scoring("wer"), n_q=8
        )
        return tmp_path / f"eval-{name}"

    return evaluate


def test_a_gap_that_one_speaker_makes_is_not_significant_and_a_steady_one_is(misheard, tmp_path):
    runs = [misheard("best", [0] * 8), misheard("steady", [1] * 8), misheard("patchy", [0] * 7 + [12])]
    page = Page(write_report(runs, tmp_path / "report"))
    pairs = scores(tmp_path / "report", name="comparisons")
    assert [(row["system"], row["against"], float(row["p"])) for row in pairs[:2]] == [
        ("steady", "best", 2 / 2**8),
        ("patchy", "best", 1),
    ]
    assert [float(row["difference"]) for row in pairs] == pytest.approx([100 / 3, 50, 50 / 3])
    assert page.tables[1][1] == ["steady, n_q = 8", "WER", "best", "+33.33 [+33.33, +33.33]", "0.008"]
    markdown, latex = ((tmp_path / f"report/leaderboard.{kind}").read_text() for kind in ("md", "tex"))
    assert "| *50.00* [" in markdown and "| 33.33 [" in markdown and latex.count(r"\underline") == 1


def test_the_worst_utterances_come_first_with_their_words_and_sound(misheard, tmp_path):
    html = write_report([misheard("a", [0, 2, 0, 7, 1, 1, 1, 3])], tmp_path / "report").read_text()
    worst = " ".join(html.split('class="worst"')[1].split("</details>")[0].split())
    assert re.findall("<h4>(.*?)</h4>", worst) == ["clip3", "clip7", "clip1", "clip4", "clip5"]
    assert "a <del>b</del> <ins>x</ins> c" in worst and worst.count("<audio") == 10
    played = tmp_path / "report" / re.findall('<audio.*?src="(.*?)"', worst)[1]
    assert len(soundfile.read(played)[0]) == 4007


def test_a_spectrogram_is_brightest_at_the_tones_frequency(tmp_path):
    write_spectrogram(tmp_path / "tone.png", 0.05 * np.sin(2 * np.pi * 2000 * np.arange(8000) / 16_000))
    brightness = np.array(Image.open(tmp_path / "tone.png").convert("L")).mean(axis=1)
    assert 8000 * (1 - brightness.argmax() / (len(brightness) - 1)) == 2000


def test_files_with_a_number_of_streams_stand_with_the_codecs(qspt, evaluated, tones, judged, tmp_path):
    words = ["eval", "audio", tones, "--audio", evaluated / "audio/n_q8", "--metrics", "wer", *judged]
    assert qspt(*words, "--bitrate", 900, "--out", tmp_path / "files")[0] == 2
    assert qspt(*words, "--bitrate", 900, "--n-q", 8, "--out", tmp_path / "files")[0] == 0
    write_report([evaluated, tmp_path / "files"], tmp_path / "report")
    _, files = scores(tmp_path / "report")
    assert [files[key] for key in ("board", "bitrate", "rank")] == ["1", "900.0", "1"] and "stated" in files[
        "notes"
    ]


def test_one_codecs_evaluations_with_other_metrics_are_one_row(evaluated, tones, scoring, tmp_path):
    codec = load_codec("companding:Companding")
    evaluate_codec(open_corpus(tones), codec, tmp_path / "more", scoring("wer", "stoi"), n_q=[4, 8])
    _, headings, _, row = Page(write_report([evaluated, tmp_path / "more"], tmp_path / "report")).tables[0]
    assert headings[-4:] == ["WER ↓", "PESQ-WB ↑", "STOI ↑", "SIM ↑"] and all(
        "[" in cell for cell in row[-4:]
    )


def test_latex_gets_only_characters_that_pdflatex_has():
    assert escaping.latex("é μ-law 語") == r"é $\mu$-law \ifdefined\Umathcode 語\else(U+8A9E)\fi{}"


def test_the_papers_figures_stand_apart_in_every_format(evaluated, tmp_path):
    page = Page(write_report([evaluated], tmp_path / "report"))
    assert ["Q-SPT", "6.25", "0.094", "0.619", "4.29"] in [row[:5] for row in page.tables[-2]]
    assert "Q-SPT" not in str(page.tables[:-2]) and "Table 2" not in page.text
    for kind in ("md", "tex"):
        measured, published = (tmp_path / f"report/leaderboard.{kind}").read_text().split("Published", 1)
        assert "76.78" in published and "76.78" not in measured


def test_a_users_own_metric_is_reported_without_its_code(qspt, plugins, tones, tmp_path):
    words = ["--audio", tones.parent, "--metrics", "fragile:Fragile", "--max-duration", 1.3]
    assert qspt("eval", "audio", tones, *words, "--out", tmp_path / "out")[0] == 0
    assert Page(write_report([tmp_path / "out"], tmp_path / "report")).tables[0][0] == ["System", "Fragile ↑"]


@pytest.mark.parametrize(
    ("edit", "boards"),
    [
        (lambda p: p["metrics"]["wer"].update(fingerprint="other"), "12"),
        (lambda p: p["metrics"]["pesq_wb"].update(library="pesq 9"), "12"),
        (lambda p: p["utterances"].update(digest="other"), "12"),
        (lambda p: p.update(sampling={"seed": 1}), "12"),
        (lambda p: p.update(voices={"choice": "one file"}), "12"),
        (lambda p: p["utterances"].update(source="moved"), "11"),
        (lambda p: p["metrics"]["wer"].update(judge="moved"), "11"),
        (lambda p: p["metrics"].pop("pesq_wb"), "11"),
    ],
)
def test_only_equal_protocols_are_ranked_together(variant, tmp_path, edit, boards):
    write_report([variant("a", 5), variant("b", 9, edit=lambda v: edit(v["protocol"]))], tmp_path / "report")
    rows = scores(tmp_path / "report")
    assert "".join(row["board"] for row in rows) == boards
    assert rows[1]["rank"] == ("2" if boards == "11" else "1")


def test_users_text_stays_text(variant, tmp_path):
    run = variant(AWKWARD, 5, edit=lambda values: values["protocol"]["utterances"].update(source=AWKWARD))
    said = (run / "utterances.jsonl").read_text().replace('"two three"', '"<img src=y>"')
    (run / "utterances.jsonl").write_text(said)
    page = Page(write_report([run], tmp_path / "report"))
    assert AWKWARD in page.text and "<img src=y>" in page.text and ("img", {"src": "x"}) not in page.tags
    assert all(tag["src"].endswith(".png") for name, tag in page.tags if name == "img")
    assert scores(tmp_path / "report")[0]["system"] == f"'{AWKWARD}"
    markdown, latex = ((tmp_path / f"report/leaderboard.{kind}").read_text() for kind in ("md", "tex"))
    assert r"| =&lt;img src=x&gt; \*a\* \| \[b\](c) \\input{d} 5% &amp; \$e_f\$ next |" in markdown
    assert r"\textbackslash{}input\{d\} 5\% \& \$e\_f\$ next &" in latex
    assert "<img" not in markdown and r"\input" not in latex
    rows = [line for line in latex.split(r"\bottomrule")[0].splitlines() if line.endswith(r"\\")][1:]
    assert {len(re.findall(r"(?<!\\)&", row)) for row in rows} == {8}


def test_the_folder_stands_alone_and_is_replaced_whole(variant, tmp_path):
    runs = [variant("same", 5), variant("same", 6, random_init=True)]
    page = Page(write_report(runs, tmp_path / "report"))
    links = [
        tag[key]
        for _, tag in page.tags
        for key in ("src", "href")
        if key in tag and not tag[key].startswith(("data:", "#"))
    ]
    assert len(set(links)) >= 4 + 2 * 4 * 5 and all((tmp_path / "report" / link).is_file() for link in links)
    assert [row[0] for row in page.tables[0][3:]] == ["same", f"same ({runs[1]}) random weights"]
    for kind in ("md", "csv", "tex"):
        assert "random weights" in (tmp_path / f"report/leaderboard.{kind}").read_text()
    write_report(runs[:1], tmp_path / "report")
    assert len(list((tmp_path / "report").rglob("*.wav"))) == 4 * 3


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda values: values.update(format_version=99), "format version 99"),
        (lambda values: values.pop("protocol"), "protocol"),
        (lambda values: values["systems"][1]["metrics"]["wer"].update(value="low"), "wer.value"),
    ],
)
def test_damaged_results_are_refused(qspt, variant, tmp_path, edit, message):
    status, _, error = qspt("report", variant("a", 5, edit=edit), "--out", tmp_path / "report")
    assert status == 2 and message in error and not (tmp_path / "report").exists()


def test_scores_with_an_utterance_missing_are_refused(qspt, variant, tmp_path):
    file = variant("a", 5) / "utterances.jsonl"
    file.write_text(file.read_text().split("\n", 1)[1])
    status, _, error = qspt("report", file.parent, "--out", tmp_path / "report")
    assert status == 2 and "is damaged" in error


def test_folders_of_the_wrong_kind_are_refused(qspt, evaluated, tmp_path):
    for folder, out, message in [
        (tmp_path, tmp_path / "r", "no results.json"),
        (evaluated, evaluated, "eval codec"),
    ]:
        status, _, error = qspt("report", folder, "--out", out)
        assert status == 2 and message in error
