"""A Triton kernel waits for a value that the host forgot to publish."""

import hang
import torch
from inbox import Inbox

inbox = Inbox()
torch.cuda.nvtx.range_push("exchange")
inbox.receive()
torch.cuda.synchronize()  # mark: wait
hang.finish(inbox.received())
