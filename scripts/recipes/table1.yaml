# The paper's Table 1: reconstruction by seven codecs.
extends: paper-codecs
evaluations:
  table1:
    corpus: test
    codecs: [mimi, omnicodec, lm-spt, dualcodec, average-pooling, flexicodec, qspt]
    options: {n_q: [1, 8], metrics: [wer, sim, pesq_nb, pesq_wb, mcd, utmos]}
    launch: --multi_gpu --num_processes 8
