# ZeRO-3 with the weights and AdamW's state in the host's memory. The slowest, for small cards.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_machines: 1
num_processes: 8
deepspeed_config:
  zero_stage: 3
  zero3_init_flag: false
  offload_optimizer_device: cpu
  offload_param_device: cpu
