import errno
import json
import os
import shutil

import pytest

from qspt.core.errors import InputError
from qspt.data import Utterance, open_corpus
from qspt.data.audio import AudioError


def write_manifest(path, *rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture
def librispeech(tmp_path):
    for subset, speaker in [("train-clean-100", 19), ("dev-clean", 84)]:
        chapter = tmp_path / "LibriSpeech" / subset / str(speaker) / "7"
        chapter.mkdir(parents=True)
        (chapter / f"{speaker}-7.trans.txt").write_text(f"{speaker}-7-0000 IT'S ONE\n{speaker}-7-0001 TWO\n")
        (chapter / f"._{speaker}-7.trans.txt").write_bytes(b"\xff\x00")
    return tmp_path / "LibriSpeech"


@pytest.mark.parametrize("level", ["dev-clean", "dev-clean/84", "dev-clean/84/7", ".", ".."])
def test_librispeech_opens_at_any_level(librispeech, level):
    chapter = librispeech / "dev-clean/84/7"
    assert list(open_corpus(librispeech / level, "dev.clean")) == [
        Utterance("84-7-0000", f"{chapter}/84-7-0000.flac", "IT'S ONE", "84"),
        Utterance("84-7-0001", f"{chapter}/84-7-0001.flac", "TWO", "84"),
    ]


def test_trainers_must_choose_among_several_splits(librispeech):
    assert len(list(open_corpus(librispeech))) == 4
    assert len(list(open_corpus(librispeech, "dev-clean,train-clean-100", require_split=True))) == 4
    assert len(list(open_corpus(librispeech / "dev-clean", require_split=True))) == 2
    with pytest.raises(InputError, match=r"several splits \(dev-clean, train-clean-100\)"):
        open_corpus(librispeech, require_split=True)
    with pytest.raises(InputError, match="no split 'test'"):
        open_corpus(librispeech, "test")


def test_real_librispeech_has_a_row_for_each_file(real_speech):
    files = sorted(str(path.resolve()) for path in (real_speech / "LibriSpeech").rglob("*.flac"))
    assert files and sorted(row.path for row in open_corpus(real_speech / "LibriSpeech")) == files


def test_manifest_fields_and_made_up_ids(tmp_path):
    manifest = write_manifest(
        tmp_path / "m.json",
        {"id": 7, "audio_filepath": "a.wav", "text": " Hi, Zoë ", "speaker": 19, "duration": "1.5"},
        {"audio_filepath": "x/a.wav"},
        {"audio_filepath": "y\\a.wav", "offset": 2.5, "duration": 1},
        {"audio_filepath": "/data/a.wav"},
    )
    assert list(open_corpus(manifest)) == [
        Utterance("7", f"{tmp_path}/a.wav", " Hi, Zoë ", "19", None, 1.5),
        Utterance("x/a", f"{tmp_path}/x/a.wav"),
        Utterance("y/a-00002500", f"{tmp_path}/y/a.wav", None, None, 2.5, 1),
        Utterance("data/a", "/data/a.wav"),
    ]


def test_a_manifest_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "m.JSONL").write_bytes(
        '\ufeff{"Audio_Filepath": "é.wav", "TEXT": "a\u2028b"}\r\n\r\n'.encode()
    )
    assert list(open_corpus(tmp_path / "m.JSONL")) == [Utterance("é", f"{tmp_path}/é.wav", "a\u2028b")]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"{", "line 2: not one JSON object"),
        (b"[]", "line 2: not one JSON object"),
        (b'{"text": "a"}', "line 2: no audio_filepath"),
        (b'{"audio_filepath": "b.wav", "duration": "1,5"}', 'line 2: duration must be .* not "1,5"'),
        (b'{"audio_filepath": "b.wav", "offset": -1}', "line 2: offset must be"),
        (b'{"audio_filepath": "b.wav", "duration": NaN}', "line 2: duration must be"),
        (b'{"audio_filepath": "b.wav", "text": ["a"]}', "line 2: text must be text"),
        (b'{"audio_filepath": "b.wav", "text": "\\ud800"}', "line 2: "),
        (b'{"audio_filepath": "\xe9.wav"}', "not UTF-8"),
        (b'{"audio_filepath": "a.flac"}', "the id 'a' occurs more than once"),
    ],
)
def test_a_bad_row_is_refused_with_its_cause(tmp_path, line, message):
    (tmp_path / "m.jsonl").write_bytes(b'{"audio_filepath": "a.wav"}\n' + line)
    with pytest.raises(InputError, match=message):
        open_corpus(tmp_path / "m.jsonl").summary()


def test_missing_and_empty_corpora_are_refused(tmp_path):
    with pytest.raises(InputError, match="no such file or folder"):
        open_corpus(tmp_path / "nothing")
    with pytest.raises(InputError, match="no utterances in a format"):
        open_corpus(tmp_path)
    with pytest.raises(InputError, match="has no utterances"):
        open_corpus(write_manifest(tmp_path / "m.jsonl"))


def test_the_summary_survives_a_move_but_not_an_edit(tmp_path):
    manifest = write_manifest(tmp_path / "here" / "m.jsonl", {"audio_filepath": "a.wav", "text": "one"})
    before = open_corpus(manifest).summary()
    moved = shutil.copytree(manifest.parent, tmp_path / "there")
    assert open_corpus(moved).summary() == before
    write_manifest(manifest, {"audio_filepath": "a.wav", "text": "two"})
    assert open_corpus(manifest).summary() != before


@pytest.fixture
def deny(monkeypatch):
    """Make one of `os`'s functions refuse a path. Modes would not stop root."""

    def patch(name, denied):
        function = getattr(os, name)

        def refusing(path, **options):
            if str(path) == str(denied):
                raise PermissionError(errno.EACCES, "Permission denied", str(path))
            return function(path, **options)

        monkeypatch.setattr(os, name, refusing)

    return patch


def test_a_folder_that_cannot_be_listed_is_not_left_out(librispeech, tmp_path, deny):
    for name in ("a/b/c/d/open/one.wav", "a/b/c/d/shut/two.wav"):
        (tmp_path / "plain" / name).parent.mkdir(parents=True)
        (tmp_path / "plain" / name).touch()
    for source, below in [(librispeech, "dev-clean/84/7"), (tmp_path / "plain", "a/b/c/d/shut")]:
        deny("scandir", source / below)
        with pytest.raises(InputError, match=f"can't list .*{below}: Permission denied"):
            list(open_corpus(source))


def test_nor_is_a_linked_subset_that_cannot_be_reached(librispeech):
    (librispeech / "train-clean-5").symlink_to("train-clean-5")
    with pytest.raises(InputError, match=r"can't list .*train-clean-5: Too many levels"):
        open_corpus(librispeech)


def test_nor_is_such_a_link_deep_in_a_plain_folder(tmp_path):
    (deep := tmp_path / "a/b/c/d/e").mkdir(parents=True)
    (deep / "one.wav").touch()
    (deep / "more").symlink_to("more")
    with pytest.raises(InputError, match=r"can't list .*more: Too many levels"):
        list(open_corpus(tmp_path))


def test_audio_out_of_reach_is_not_called_missing(tmp_path, deny):
    deny("stat", tmp_path / "one.wav")
    with pytest.raises(AudioError, match="Permission denied"):
        Utterance("one", str(tmp_path / "one.wav")).read(16_000)
