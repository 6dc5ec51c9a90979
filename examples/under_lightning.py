"""Minimax under Lightning. Run it again with more epochs, and it resumes.

torchrun --standalone --nproc-per-node 2 examples/under_lightning.py runs/lightning 2
"""

import os
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.strategies import DDPStrategy
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import dminimax as dm


class Gossip(DDPStrategy):
    """DDP's processes and samplers, without its wrapper."""

    def configure_ddp(self):
        pass

    def optimizer_state(self, optimizer):
        return optimizer.full_state_dict()  # Lightning saves rank 0's alone


class RobustClassifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.model = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 2))
        self.shift = nn.Parameter(torch.zeros(2))

    def configure_optimizers(self):
        net, method = dm.Network(dm.graphs.ring()), dm.methods.dadast_adam(0.01)
        return dm.Minimax(self.model, self.shift, method, net, project_y=dm.sets.Ball(0.1))

    def training_step(self, batch):
        opt, (inputs, labels) = self.optimizers(), batch
        opt.zero_grad()
        self.manual_backward(nn.functional.cross_entropy(self.model(inputs + self.shift), labels))
        opt.step()


out, epochs = Path(sys.argv[1]), int(sys.argv[2])
torch.manual_seed(0)
points = torch.randn(1024, 2)
loader = DataLoader(TensorDataset(points, (points.norm(dim=1) > 1.2).long()), batch_size=32)

module, checkpoint = RobustClassifier(), out / "last.ckpt"
trainer = lightning.Trainer(
    strategy=Gossip(),
    devices=int(os.environ.get("LOCAL_WORLD_SIZE", 1)),
    max_epochs=epochs,
    logger=False,
    enable_checkpointing=False,
)
trainer.fit(module, loader, ckpt_path=checkpoint if checkpoint.exists() else None)
trainer.save_checkpoint(checkpoint)
