# A small LM from scratch, for strings of spoken digits.
extends: tiny+code-features
scratch: {width: 192, layers: 5, heads: 6, mlp_width: 512}
batch_size: 32
micro_batch_size: 32
precision: auto
# Following the text is the hard part, and it lies in the first stream.
tts_weight: 4
first_stream_weight: 4
noise: {drop: 0.03, replace: 0.03}
optim: {lr: 2.0e-3, warmup_steps: 50, decay_steps: 4000, final_lr_ratio: 0.02, weight_decay: 0.1}
loop: {steps: 4000, log_every: 100, valid_every: 1000, save_every: 500, valid_transcripts: 100, fast_kernels: true}
