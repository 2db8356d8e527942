# With `mini` and --init: the second half of qspt-mini's training. See docs/mini.md.
sensitivity_power: 0.25
optimizer: {lr: 1.5e-3, decay_steps: 5000}
loop: {steps: 5000}
seed: 1
