# wandb sweep --project dminimax launch/wandb/sweep.yaml, then wandb agent SWEEP_ID on each host.
# Every parameter becomes a Hydra override, so any config key may be listed.
name: stepsizes
method: grid
metric:
  name: test_accuracy
  goal: maximize
parameters:
  method:
    values: [dadast, dtiada]
  method.lr_x:
    values: [0.01, 0.1, 1.0]
  graph:
    values: [ring, exponential]
  seed:
    values: [0, 1, 2]
command:
  - ${env}
  - dminimax
  - train
  - wandb.mode=online
  - ${args_no_hyphens}
