import numpy as np
import pytest
from scipy import stats

from qspt.data import Utterance
from qspt.eval.cache import Cache
from qspt.eval.metrics import Score
from qspt.eval.statistics import cluster_sums, clusters_of, compare, estimate


def test_the_interval_is_scipys_bootstrap_over_speakers():
    random = np.random.default_rng(0)
    speakers = np.repeat(np.arange(40), 25)
    words = random.integers(5, 30, 1000)
    errors = random.binomial(words, random.uniform(0, 0.3, 40)[speakers])
    scores = [Score(100 * int(e), int(w)) for e, w in zip(errors, words)]
    sums = np.bincount(speakers, errors), np.bincount(speakers, words)
    expected = stats.bootstrap(
        sums, lambda e, w, axis: 100 * e.sum(axis) / w.sum(axis), paired=True, method="percentile", rng=random
    ).confidence_interval
    by_speaker, by_clip = estimate(scores, speakers), estimate(scores, np.arange(1000))
    assert (by_speaker.low, by_speaker.high) == pytest.approx(expected, abs=0.25)
    assert by_speaker.high - by_speaker.low > 2.5 * (by_clip.high - by_clip.low)


@pytest.mark.parametrize(("speakers", "tolerance"), [(8, 1e-9), (40, 0.025)])
def test_a_comparison_is_scipys_paired_bootstrap_and_permutation_test(speakers, tolerance):
    random, clusters = np.random.default_rng(3), np.repeat(np.arange(speakers), 5)
    words = random.integers(5, 30, len(clusters))
    first = random.binomial(words, random.uniform(0, 0.5, speakers)[clusters])
    second = first + random.choice([-1, 0, 0, 1], len(first), p=[0.2, 0.25, 0.25, 0.3])
    sums = [
        cluster_sums([Score(100 * e, w) for e, w in zip(errors, words)], clusters)
        for errors in (second, first)
    ]
    (a, weights), (b, _) = sums
    gap = compare(*sums)
    assert gap.value == pytest.approx(100 * (second - first).sum() / words.sum())
    test = stats.permutation_test(
        (a, b), lambda x, y, axis: (x - y).sum(axis), permutation_type="samples", rng=random
    )
    assert gap.p == pytest.approx(test.pvalue, abs=tolerance) and 0.01 < gap.p < 0.9
    interval = stats.bootstrap(
        (a - b, weights),
        lambda d, w, axis: d.sum(axis) / w.sum(axis),
        paired=True,
        method="percentile",
        rng=random,
    ).confidence_interval
    assert (gap.low, gap.high) == pytest.approx(interval, abs=0.12)


def test_a_small_steady_gain_is_significant_only_with_enough_speakers():
    values = np.random.default_rng(0).normal(size=60)

    def gap(gain, speakers):
        clusters = np.arange(60) % speakers
        return compare(*(cluster_sums([Score(v + g) for v in values], clusters) for g in (gain, 0)))

    assert gap(0.01, 20)[:3] == pytest.approx([0.01] * 3) and gap(0.01, 20).significant
    assert (gap(0.01, 3).p, gap(0, 20).p, gap(0.01, 1)) == (0.25, 1, None)


@pytest.mark.parametrize(
    ("speakers", "count", "unit"),
    [
        (["a", "a", "b", None, None], 4, "speaker"),
        (["a", "a", "a"], 3, "utterance"),
        ([None] * 2, 2, "utterance"),
    ],
)
def test_clips_are_drawn_alone_where_speakers_cant_be(speakers, count, unit):
    clusters, by = clusters_of([Utterance(str(n), "", speaker=name) for n, name in enumerate(speakers)])
    assert (len(set(clusters)), by) == (count, unit)


def test_failures_are_counted_and_leave_no_made_up_numbers():
    failed = Score(0, 0, failure="silent")
    assert estimate([failed] * 2, np.arange(2)).model_dump() == dict.fromkeys(["value", "low", "high"]) | {
        "scored": 0,
        "failed": 2,
    }
    one = estimate([failed, Score(3)], np.arange(2))
    assert (one.value, one.low, one.scored, one.failed) == (3, None, 1, 1)


def test_a_cache_survives_half_a_line_and_keeps_the_latest_value(tmp_path):
    Cache(tmp_path).put("kept", "")
    Cache(tmp_path).put("changed", 1)
    with max(tmp_path.iterdir()).open("a") as file:
        file.write('["0123", [4.')
    Cache(tmp_path).put("changed", 2)
    assert [Cache(tmp_path).get(key) for key in ("kept", "changed", "unknown")] == ["", 2, None]
