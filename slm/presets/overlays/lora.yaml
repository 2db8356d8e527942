# Train adapters and the speech tables, and leave the LM as it is.
lora: {rank: 16, alpha: 32}
