"""Healthy: its owner is looking around in pdb."""

import hang
from model import Trainer

trainer = Trainer()
trainer.step()
hang.announce()
breakpoint()
trainer.step()
hang.finish(trainer.learned())
