defaults:
  - _self_
  - data: digits
  - partition: iid
  - graph: ring
  - method: dadast
  - project_y: own
  - project_x: own
  - problem: robust
  - links: fast
  - experiment: null
  - optional experiment/by_method: ${experiment}-${method}
  - override hydra/job_logging: none
  - override hydra/hydra_logging: own_lines

nodes: null             # the checkpoint's, the problem's or the graph's; else one a process, or 4
procs: null             # torchrun's world size, else 1
procs_per_node: 1       # processes that average their gradients and act as one node
steps: null             # 1000, or what a table's size calls for
batch_size: 32          # per node, times procs_per_node
seed: 0
dtype: float32          # or float64
autocast: false         # run the loss in bfloat16
device: auto            # cpu, cuda, or auto: the local rank's GPU if there is one
weighting: null         # equal, or samples: by a node's size, as under fair and privacy.epsilon
batch_nodes: null       # one vmap over a process's nodes; null leaves it to the problem
cuda_graph: false       # replay that vmap's forward and backward pass as one CUDA graph
loader_workers: 2       # DataLoader processes for data that is streamed

accumulate: 1           # batches behind each gradient
lr_schedule: null       # constant, or cosine or linear down to zero; linear for a table's default model
warmup: 0               # steps in which the stepsizes rise linearly
validation: null        # the share of the training samples to hold out, such as 0.1
best: null              # a metric, such as auc: keep the best model in best.pt
patience: null          # stop after this many evaluations with no new best
ema: null               # a decay, such as 0.99: evaluate and save the moving average
init_from: null         # a run's folder, or a file of weights

alone: false            # also train each site alone, and say who gained
fine_tune: null         # steps of a last fine-tuning at each site, which is kept if it helps
privacy:
  masks: true           # sums of counts, metrics and sketches show only their totals
  min_rows: null        # 5: the fewest rows at a site behind a name or a column's sums
  epsilon: null         # differential privacy for each row, such as 3
  delta: null           # 1e-5
  clip_norm: null       # 1: the longest that one row's gradient may be
links: fast             # or slow, which picks the network's options
network:                # null is unset; a run's config.yaml has the values that it used
  rank: null            # 0, which is gossip; auto under links=slow, which sums sketches
  wire: null            # exact, or bfloat16 or int8; int16 for sketches
  overlap: null         # false
  gossip_rounds: null   # 1
  local_steps: null     # 1
  delay: null           # 0
  outer_momentum: null  # 0
timeout: 300            # seconds before a silent neighbour ends the run

peers: null             # a file with one host:port a line: this is one site, with no coordinator
node: null              # this site's place in it, from 0, unless it has a key
key: null               # the file of this site's own key, where peers has fingerprints
listen: null            # the host:port that this site's own line is forwarded to
deadline: null          # 3 seconds of silence before a peer is dropped
start_timeout: null     # 60 seconds of waiting for absent peers at the start
quorum: null            # the fewest sites that may take a step; a majority of peers

out: null               # a dated folder under outputs/, or the sweep job's
resume: never           # or auto
log_every: 50
eval_every: 250         # 0: only at the start and the end
gradient_samples: 4096  # training samples, over all nodes, behind grad_norm_sq; 0: none
checkpoint_every: 500   # 0: only at the end, or when stopped
keep_checkpoints: 3
objective: null         # the metric that a sweeper gets; test_accuracy, auc or grad_norm_sq
report: null            # true runs `dminimax report` at the end, as do its options: {panels: graph}
dry_run: false

# [lr_x, lr_y] by method or by stepsize rule, for those left open. Each problem has its own table.
stepsizes: null

wandb:
  mode: disabled        # offline or online
  project: dminimax
  entity: null
  group: null           # in a sweep, its folder
  name: null
  tags: []

hydra:
  output_subdir: null
  callbacks:
    sweep:
      _target_: dminimax.cli.sweeps.Sweep
  run:
    dir: .              # so that ranks make no dated folders of their own
  help:
    template: |
      usage: dminimax train [KEY=VALUE ...]          one run
             dminimax train -m KEY=A,B [...]         a sweep
             torchrun ... -m dminimax train [...]    one node per process, on any number of hosts

      With no overrides: a robust CNN on digits, by D-AdaST, on a ring of 4 nodes.

      Groups, as in graph=exponential. Their options go as in method.lr_x=0.1.
      $APP_CONFIG_GROUPS
      Common keys: nodes, procs, steps, batch_size, seed, device, out, resume=auto, wandb.mode.
      Your own code: problem._target_=my_module.MyProblem data._target_=my_module.load

      dry_run=true shows what a run would take, --cfg job every key, --hydra-help Hydra's flags.
