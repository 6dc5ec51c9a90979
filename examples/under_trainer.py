"""Minimax under Hugging Face's Trainer. Run it again with more steps, and it resumes.

torchrun --standalone --nproc-per-node 2 examples/under_trainer.py runs/trainer 20
"""

import sys
from functools import partial
from pathlib import Path

import torch
import transformers

import dminimax as dm


class Gossip(transformers.Trainer):
    def create_accelerator_and_postprocess(self):
        super().create_accelerator_and_postprocess()
        prepare = partial(self.accelerator.prepare_model, evaluation_mode=True)  # which is not DDP
        self.accelerator.prepare_model = lambda model, **_: prepare(model)

    def _save_optimizer_and_scheduler(self, output_dir):
        state = opt.full_state_dict()  # every rank gathers
        super()._save_optimizer_and_scheduler(output_dir)
        self.accelerator.save(state, Path(output_dir, "optimizer.pt"))
        self.accelerator.wait_for_everyone()


out, steps = Path(sys.argv[1]), int(sys.argv[2])
options = {"lr_scheduler_type": "constant", "max_grad_norm": 0, "report_to": "none"}
options |= {"use_cpu": not torch.cuda.is_available(), "save_steps": 5, "disable_tqdm": True}
arguments = transformers.TrainingArguments(out, max_steps=steps, **options)
torch.manual_seed(0)
config = transformers.GPT2Config(
    vocab_size=16, n_embd=16, n_layer=1, n_head=2, eos_token_id=0, bos_token_id=0
)
model = transformers.GPT2LMHeadModel(config).to(arguments.device)
texts = (torch.randint(16, (256, 1)) + torch.arange(8)) % 16
net = dm.Network(dm.graphs.ring())
opt = dm.Minimax.from_optimizers(torch.optim.AdamW(model.parameters(), 0.01), None, net)
rows = [{"input_ids": text, "labels": text} for text in texts]
trainer = Gossip(model, arguments, train_dataset=rows, optimizers=(opt, None))
trainer.train(resume_from_checkpoint=any(out.glob("checkpoint-*")))
with opt.averaged():
    trainer.save_model(out)
net.close()
