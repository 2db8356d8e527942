"""A plain folder of audio at any depth, with an optional `.txt` beside each file. Or one audio file."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from qspt.core.errors import InputError
from qspt.data.corpora.layout import AUDIO, SPLIT_WORD, files_in, listing
from qspt.data.corpora.lines import numbered_lines
from qspt.data.utterance import Split, Utterance


def find_splits(path: Path) -> dict[str, Split]:
    """Subfolders are splits if they hold all the audio, and one is named like `train` or `test`."""
    if path.is_file():
        text = path.with_suffix(".txt")
        single = partial(_single, path.absolute(), text if text.is_file() else None)
        return {"train": single} if files_in(path, AUDIO) else {}
    root = path.resolve()
    if not _has_audio(root):
        return {}
    folders = [root / name for name in sorted(listing(root)[0])]
    if any(SPLIT_WORD.match(folder.name) for folder in folders) and not files_in(root, AUDIO):
        return {folder.name: partial(_read, folder, root) for folder in folders if _has_audio(folder)}
    return {"train": partial(_read, root, root)}


def _walk(top: Path) -> Iterator[tuple[Path, Path | None]]:
    """Each audio file with its text file. Links to folders are followed, unless they lead back up."""
    waiting = [top]
    while waiting:
        below, names = listing(here := waiting.pop())
        above = {parent.resolve() for parent in (here, *here.parents)} if below else set()
        waiting += (here / n for n in sorted(below, reverse=True) if (here / n).resolve() not in above)
        texts = {name[:-4]: here / name for name in names if name.lower().endswith(".txt")}
        for name in sorted(names):
            if name.lower().endswith(AUDIO):
                yield here / name, texts.get(name.rpartition(".")[0])


def _has_audio(folder: Path) -> bool:
    return next(_walk(folder), None) is not None


def _read(folder: Path, root: Path) -> Iterator[Utterance]:
    return (_utterance(audio, text, root) for audio, text in _walk(folder))


def _single(audio: Path, text: Path | None) -> Iterator[Utterance]:
    yield _utterance(audio, text, audio.parent)


def _utterance(audio: Path, text: Path | None, root: Path) -> Utterance:
    name = audio.relative_to(root).with_suffix("").as_posix()
    try:
        name.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"the name of {str(audio)!a} is not UTF-8. Rename it.") from error
    return Utterance(
        name, audio.as_posix(), " ".join(line for _, line in numbered_lines(text)) if text else None
    )
