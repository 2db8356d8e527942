# Learn to speak in the voice of a prompt. The data needs speakers.
voice: {seconds: 3, probability: 0.5}
