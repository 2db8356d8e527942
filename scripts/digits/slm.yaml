# A small LM from scratch, for strings of spoken digits.
extends: tiny+code-features
scratch: {width: 128, layers: 3, mlp_width: 384}
batch_size: 32
micro_batch_size: 32
noise: {drop: 0.1, replace: 0.1}
optim: {lr: 3.0e-3, warmup_steps: 50, decay_steps: 1000, final_lr_ratio: 0.02, weight_decay: 0.1}
loop: {steps: 1000, log_every: 100, valid_every: 500, save_every: 500, valid_transcripts: 100, fast_kernels: true}
