# Q-SPT between a frozen Mimi and a frozen Whisper, for a laptop. It trains qspt-mini; see docs/mini.md.
extends: paper
model:
  semantic_encoder: {kind: whisper, model: openai/whisper-base, pool: 2}
  standardize: true
  waveform: {kind: mimi, model: kyutai/mimi}
  adapters: {before: 1, after: 4, width: 384, inner_width: 1024}
  whole_tokens: true
  half_weights: true
  compression: {layers: 1, semantic_window: 24, focused: true}
  transformer: {dim: 256, heads: 4, ffn_dim: 512, reach: 12}
  fsq: {levels: [4, 4, 4, 4, 4, 4, 8], blocks: 3, width: 320, inner_width: 896, normalize: true}
  rvq: {spherical: true}
loss:
  latent: 1
  mel: 0
  adversarial: 0
  feature_matching: 0
  codebook: 1
  commitment: 0.1
  text: 0.03
  query_reconstruction: 0.05
  feature_reconstruction: 0.5
feature_decoder_blocks: 0
features: {crop_seconds: 3.84, speeds: [0.88, 0.93, 1.07, 1.13], transcribed: 2}
data: {batch_seconds: 246, stream_odds: [40, 2, 2, 2, 2, 2, 2, 48]}
optimizer:
  lr: 3.0e-3
  final_lr_ratio: 0.01
  warmup_steps: 50
  decay_steps: 7000
  betas: [0.9, 0.98]
  weight_decay: 0
  muon: {iterations: 4, weight_decay: 0.1}
loop: {steps: 6000, log_every: 50, valid_every: 1000, save_every: 500, valid_clips: 20, fast_kernels: true}
precision: auto
