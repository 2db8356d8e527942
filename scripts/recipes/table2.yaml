# The paper's Table 2: a Qwen3.5-4B on each of four codecs' tokens.
extends: paper-codecs
slms:
  qspt: &lm
    train: paper
    codec: qspt
    data: librispeech
    valid: dev
    tokenize: {launch: --multi_gpu --num_processes 8}
    launch: zero2
  no-text-loss: {<<: *lm, codec: no-text-loss}
  average-pooling: {<<: *lm, codec: average-pooling}
  flexicodec: {<<: *lm, codec: flexicodec}
evaluations:
  table2:
    corpus: test
    slms: [average-pooling, flexicodec, no-text-loss, qspt]
    options: {metrics: [wer, utmos, dnsmos]}
    launch: --multi_gpu --num_processes 8
