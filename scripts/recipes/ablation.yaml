# The paper's question on qspt-mini's backbone, for a CPU: do queries beat pooling and merging at 6.25 Hz?
# All arms have the same speech, features, steps and seed. The text loss runs through the query compressor, so
# only that arm can have it.
corpora:
  train: data/LibriSpeech/train-clean-5
  test: {source: data/LibriSpeech/test-clean, options: {min_duration: 4, max_duration: 5}}

codecs:
  queries-with-text: &arm
    train: mini
    data: train
    set:
      features: {cache: "{out}/features", speeds: []}
      optimizer: {decay_steps: 1000}
      loop: {steps: 1000}
  queries: {<<: *arm, train: mini+no-text-loss}
  average-pooling: {<<: *arm, train: mini+average-pooling}
  similarity-merging: {<<: *arm, train: mini+similarity-merging}

evaluations:
  ablation:
    corpus: test
    options: {n_q: [1, 8], metrics: [wer, pesq_wb, stoi], asr_judge: facebook/wav2vec2-base-960h}
