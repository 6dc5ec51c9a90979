"""Minimax under Accelerate. Run it again with more epochs, and it resumes.

torchrun --standalone --nproc-per-node 2 examples/under_accelerate.py runs/accelerate 2
"""

import sys
from pathlib import Path

import torch
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import dminimax as dm

out, epochs = Path(sys.argv[1]), int(sys.argv[2])
accelerator = Accelerator(cpu=not torch.cuda.is_available())
torch.manual_seed(0)
points = torch.randn(1024, 2)
loader = DataLoader(TensorDataset(points, (points.norm(dim=1) > 1.2).long()), batch_size=32)
loader = accelerator.prepare(loader)  # but not the model, which would be wrapped in DDP

model = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 2)).to(accelerator.device)
shift = nn.Parameter(torch.zeros(2, device=accelerator.device))
net = dm.Network(dm.graphs.ring())
opt = dm.Minimax(model, shift, dm.methods.dadast_adam(0.01), net, project_y=dm.sets.Ball(0.1))

done = 0
if (out / "state.pt").exists():
    saved = torch.load(out / "state.pt", weights_only=True)
    opt.load_state_dict(saved["optimizer"])  # the parameters are in it too
    done = saved["epochs"]

for epoch in range(done, epochs):
    for inputs, labels in loader:
        opt.zero_grad()
        with accelerator.autocast():
            loss = nn.functional.cross_entropy(model(inputs + shift), labels)
        accelerator.backward(loss)
        opt.step()
    state = {"optimizer": opt.full_state_dict(), "epochs": epoch + 1}  # every rank gathers
    out.mkdir(parents=True, exist_ok=True)
    accelerator.save(state, out / "state.pt")  # and the first writes

with opt.averaged():
    accelerator.save_model(model, out)
accelerator.print(f"trained {epochs - done} epoch(s)")
net.close()
accelerator.end_training()
