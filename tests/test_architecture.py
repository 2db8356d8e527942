import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
LAYERS = ["core", "data", "codec", "slm", "eval", "scripts"]  # Each may import those before it.


def imported_layers(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "a relative import would hide its layer"
            module = [node.module] if isinstance(node, ast.ImportFrom) else []
            paths = [".".join([*module, alias.name]).split(".") for alias in node.names]
            yield from (path[1] for path in paths if path[0] == "qspt")


def test_every_form_of_import_is_seen():
    source = "import qspt.eval.x, os\nfrom qspt import slm\ndef f():\n    from qspt.codec.y import z"
    assert list(imported_layers(source)) == ["eval", "slm", "codec"]


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    allowed, files = set(LAYERS[: LAYERS.index(layer) + 1]), list((ROOT / layer).rglob("*.py"))
    upward = {
        str(file): found for file in files if (found := set(imported_layers(file.read_text())) - allowed)
    }
    assert files and not upward
