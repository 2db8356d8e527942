# Section 3.1 of the paper gives the LM, the steps, the batch size and the rate.
# The schedule, the precision and AdamW's other settings are this project's choices.
lm: Qwen/Qwen3.5-4B
batch_size: 128
micro_batch_size: 8
precision: bf16
optim:
  lr: 2.0e-4
  warmup_steps: 500
  decay_steps: 20000
loop:
  steps: 20000
  fast_kernels: true
