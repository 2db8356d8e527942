# `qspt run recipe.yaml --out run` wrote the samples. The report and the scored audio were then removed.
corpora:
  speech: speech.jsonl
codecs:
  codec:
    train: tiny+no-text-loss
    data: speech
    set:
      model:
        waveform: {encoder_width: 1, decoder_width: 8, strides: [10, 8, 16]}
        compression: {layers: 1}
        transformer: {dim: 4, heads: 1, ffn_dim: 4}
        fsq: {levels: [4, 4], width: 4, inner_width: 4}
        rvq: {stages: 1, codebook_size: 8, code_dim: 2}
      feature_decoder_blocks: 0
      discriminators: {periods: [3], period_channels: [2, 2], fft_sizes: [256], spectrum_channels: 1}
      loop: {steps: 1, trackers: []}
slms:
  lm:
    train: tiny
    codec: codec
    data: speech
    set:
      scratch: {width: 8, layers: 1, heads: 1}
      loop: {steps: 1, trackers: []}
evaluations:
  codecs: {corpus: speech, codecs: codec, options: {n_q: 2, metrics: stoi}}
  lms: {corpus: speech, slms: lm, options: {metrics: dnsmos, allow_trained: true}}
