# ZeRO-2: the GPUs share the gradients and AdamW's state. The preset decides precision, accumulation and clipping.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_machines: 1
num_processes: 8
deepspeed_config:
  zero_stage: 2
