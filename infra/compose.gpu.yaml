# Gives the worker the machine's NVIDIA GPUs. It needs NVIDIA's container toolkit.
#
#   docker compose --file compose.yaml --file compose.gpu.yaml up --detach --build

services:
  worker:
    build:
      target: gpu
    shm_size: 2gb
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }
