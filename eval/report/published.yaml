# The figures of "Q-SPT: Learnable Query-Based Compression for Low-Frame-Rate Speech Tokenization", on
# LibriSpeech test-clean. A heading is [label, group, better]. Figures are text, to keep their digits.
codec:
  - title: Table 1, speech reconstruction
    headings:
      - [Hz]
      - [n_q = 1, Bitrate (kbps)]
      - [n_q = 8, Bitrate (kbps)]
      - [WER, n_q = 1, down]
      - [SIM, n_q = 1, down]
      - [WER, n_q = 8, down]
      - [PESQ-NB, n_q = 8, up]
      - [PESQ-WB, n_q = 8, up]
      - [MCD, n_q = 8, down]
      - [SIM, n_q = 8, up]
      - [UTMOS, n_q = 8, up]
    rows:
      Mimi: 12.5 0.138 1.100 76.78 0.09 2.96 2.90 2.25 4.28 0.79 3.34
      OmniCodec: 12.5 0.138 1.100 69.05 0.07 2.53 2.83 2.15 3.75 0.85 3.36
      LM-SPT: 12.5 0.175 1.225 3.38 0.26 2.21 3.41 2.76 3.12 0.91 3.84
      DualCodec: 12.5 0.175 1.225 5.19 0.48 2.25 3.42 2.82 3.01 0.87 3.97
      DualCodec, retrained: 6.25 0.088 0.613 48.95 0.27 4.26 2.80 2.12 3.87 0.72 3.86
      FlexiCodec: 6.25 0.113 0.638 4.58 0.22 2.68 2.84 2.19 3.55 0.73 3.86
      Q-SPT: 6.25 0.094 0.619 4.29 0.19 2.52 2.90 2.26 3.52 0.77 4.07
  - title: Table 3, ablations
    headings:
      - [WER, n_q = 1, down]
      - [WER, n_q = 8, down]
      - [PESQ-WB, n_q = 8, up]
      - [UTMOS, n_q = 8, up]
    rows:
      Shared weights, no text loss: 6.16 2.86 2.16 4.02
      Shared boundaries: 4.29 3.83 2.14 3.99
      Separate compressors, no text loss: 4.97 2.59 2.25 4.03
      Separate compressors: 4.29 2.52 2.26 4.07
slm:
  - title: Table 2, speech LMs at 6.25 Hz
    headings:
      - [WER, ASR, down]
      - [WER, TTS, down]
      - [UTMOS, TTS, up]
      - [DNSMOS, TTS, up]
    rows:
      DualCodec, retrained: 120.16 14.72 3.07 3.18
      FlexiCodec: 6.18 10.65 3.05 3.10
      Q-SPT, no text loss: 7.04 12.31 3.16 3.24
      Q-SPT: 5.88 11.82 3.44 3.28
