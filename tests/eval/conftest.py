import json

import pytest

from qspt.data import open_corpus


@pytest.fixture(scope="session")
def scoring(hubert, judges):
    from qspt.eval.settings import Scoring

    models = dict.fromkeys(["asr_judge", "whisper_normalizer"], str(hubert))
    models |= dict.fromkeys(["sim_judge", "utmos_judge"], str(judges))
    return lambda *metrics, **options: Scoring(**{"metrics": metrics, **models, **options})


@pytest.fixture(scope="session")
def tones(make_corpus, tmp_path_factory):
    """Four clips by two speakers, with 1, 2, 3 and 1 words."""
    return make_corpus(tmp_path_factory.mktemp("tones"), [1.2, 1.5, 1.2, 1.8])


@pytest.fixture(scope="session")
def read_aloud(real_speech):
    """Recorded sentences, shortest first."""
    return sorted(open_corpus(real_speech / "LibriSpeech" / "test-clean"), key=lambda row: row.seconds())


@pytest.fixture(scope="session")
def lines():
    return lambda path: [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture(scope="session")
def results():
    return lambda folder: json.loads((folder / "results.json").read_text())
