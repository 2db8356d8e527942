# The paper's Table 3: ablations of Q-SPT.
extends: paper-codecs
evaluations:
  table3:
    corpus: test
    codecs: [shared-weights, shared-boundaries, no-text-loss, qspt]
    options: {n_q: [1, 8], metrics: [wer, pesq_wb, utmos]}
    launch: --multi_gpu --num_processes 8
