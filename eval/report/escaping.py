"""Making users' text plain text in Markdown, LaTeX and CSV. Jinja does it for HTML."""

import re
import unicodedata

_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*"},  # Bare at the start of a row, these would extend `\\`.
    "`": r"\textasciigrave{}",
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}
_PLAIN_LETTERS = "\N{EN DASH}ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝßàáâãäåæçèéêëìíîïñòóôõöøùúûüýÿčČłŁřšŠžŽ"
_GREEK = ("alpha", "beta", "gamma", "delta", "epsilon", "eta", "theta", "mu", "pi", "rho", "sigma", "tau")
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
# An underscore inside a word is plain already. A colon before slashes, or a dot after www, starts a link.
_MARKDOWN = re.compile(r"[\\`*\[\]|~$#@&<>]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def _one_line(text: object) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())


def markdown(text: object) -> str:
    return _MARKDOWN.sub(lambda found: _ENTITIES.get(found[0], f"\\{found[0]}"), _one_line(text))


def _latex_character(character: str) -> str:
    """pdfLaTeX stops at a character that it has no font for, so it gets that one's number instead."""
    if character.isascii() or character in _PLAIN_LETTERS:
        return _LATEX.get(character, character)
    name = unicodedata.name(unicodedata.normalize("NFKC", character)[0], "")
    if (letter := name.removeprefix("GREEK SMALL LETTER ").lower()) in _GREEK:
        return rf"$\{letter}$"
    return rf"\ifdefined\Umathcode {character}\else(U+{ord(character):04X})\fi{{}}"


def latex(text: object) -> str:
    escaped = "".join(map(_latex_character, _one_line(text)))
    return re.sub("-(?=-)", "-{}", escaped).replace("\N{EN DASH}", "--")  # Two hyphens would make a dash.


def spreadsheet(text: str) -> str:
    """Spreadsheets run a cell that starts like a formula, unless an apostrophe comes first."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
