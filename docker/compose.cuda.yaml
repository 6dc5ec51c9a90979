# A GPU for each node. Nodes that name the same GPU share it.
#
#   docker compose -f docker/compose.yaml -f docker/compose.cuda.yaml up
services:
  node0:
    image: dminimax:cuda
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, device_ids: ["0"], capabilities: [gpu]}]
  node1:
    image: dminimax:cuda
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, device_ids: ["1"], capabilities: [gpu]}]
  node2:
    image: dminimax:cuda
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, device_ids: ["2"], capabilities: [gpu]}]
  node3:
    image: dminimax:cuda
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, device_ids: ["3"], capabilities: [gpu]}]
