# The paper's question on qspt-mini's backbone, for a CPU: do queries beat pooling and merging at 6.25 Hz?
# All arms have the same speech, features, steps and seed. The text loss runs through the query compressor, so
# only that arm can have it. The layers are narrower than mini's, to suit the short run.
corpora:
  train: {source: data/LibriSpeech/train-clean-5, options: {max_duration: 14}}
  test: {source: data/LibriSpeech/test-clean, options: {min_duration: 4, max_duration: 4.5}}

codecs:
  queries-with-text: &arm
    train: mini
    data: train
    set:
      model:
        adapters: {after: 3, width: 256, inner_width: 512}
        fsq: {blocks: 2, width: 256, inner_width: 512}
      features: {cache: "{out}/features", speeds: []}
      data: {batch_seconds: 123}  # 32 crops.
      optimizer: {decay_steps: 1000}
      loop: {steps: 1000}
  queries: {<<: *arm, train: mini+no-text-loss}
  average-pooling: {<<: *arm, train: mini+average-pooling}
  similarity-merging: {<<: *arm, train: mini+similarity-merging}

evaluations:
  ablation:
    corpus: test
    options: {n_q: [1, 8], metrics: [wer, pesq_wb, stoi], asr_judge: facebook/wav2vec2-base-960h}
