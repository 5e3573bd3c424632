defaults:
  - default

strategy: ddp
devices: auto
num_nodes: 1
