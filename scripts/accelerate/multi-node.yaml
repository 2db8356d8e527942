# ZeRO-2 on two machines of eight GPUs, which must see the same --data and --out. Run on each, with its own rank:
#   accelerate launch --config_file multi-node.yaml --machine_rank 0 --main_process_ip FIRST_MACHINE ...
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_machines: 2
num_processes: 16 # On all machines together.
main_process_port: 29500
rdzv_backend: static
same_network: true
deepspeed_config:
  zero_stage: 2
  deepspeed_multinode_launcher: standard
