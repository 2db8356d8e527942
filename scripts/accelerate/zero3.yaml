# ZeRO-3: the GPUs share the weights too. Slower than ZeRO-2, so use it only if that doesn't fit.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_machines: 1
num_processes: 8
deepspeed_config:
  zero_stage: 3
  zero3_init_flag: false
