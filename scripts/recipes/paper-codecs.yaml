# The corpora and codecs behind table1, table2 and table3. Only what a table needs is ever trained, and tables
# that are run with one --out share it. Paths are from the working folder: link your copies there, or override them.
corpora:
  libriheavy: {source: data/libriheavy, options: {split: "small,medium,large"}}
  gigaspeech: {source: data/GigaSpeech, options: {split: train}}
  emilia: {source: data/Emilia, options: {split: EN}}
  librispeech: {source: data/LibriSpeech, options: {split: "train-clean-100,train-clean-360,train-other-500"}}
  dev: {source: data/LibriSpeech, options: {split: dev-clean}}
  test: {source: data/LibriSpeech, options: {split: test-clean}}

codecs:
  qspt: &trained
    train: paper
    data: [libriheavy, gigaspeech, emilia]
    valid: dev
    launch: --multi_gpu --num_processes 8
  no-text-loss: {<<: *trained, train: paper+no-text-loss}
  shared-weights: {<<: *trained, train: paper+shared-weights}
  shared-boundaries: {use: qspt, set: {shared_boundaries: true}}
  # Our reimplementation of DualCodec's method stands in for the paper's retrained 6.25 Hz DualCodec.
  average-pooling: {<<: *trained, train: paper+average-pooling}
  mimi: mimi
  # Each peer runs in its own environment. Set one to null to go without it.
  omnicodec: {use: omnicodec, set: {python: envs/omnicodec/bin/python, checkout: envs/OmniCodec}}
  lm-spt: {use: lm-spt, set: {python: envs/lm-spt/bin/python}}
  dualcodec: {use: dualcodec, set: {python: envs/dualcodec/bin/python}}
  flexicodec: {use: flexicodec, set: {python: envs/flexicodec/bin/python, threshold: 0.867}}
