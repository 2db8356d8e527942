# `tiny`, sized for the demo's ten minutes of spoken digits. The demo sets `batch_size` from the clips' length.
extends: tiny
scratch:
  width: 64
  layers: 2
  mlp_width: 192
code_features: 64
micro_batch_size: 32
precision: auto
noise:
  drop: 0.05
  replace: 0.05
optim:
  lr: 3.0e-3
  weight_decay: 0.1
  decay_steps: 800
loop:
  steps: 800
  save_every: 400
