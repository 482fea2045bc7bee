"""PyTorch loads an operator's kernels at its first use, which waits for a running kernel."""

import hang
import torch
from inbox import Inbox

inbox = Inbox()
side = torch.cuda.Stream()
values = torch.zeros(64, device="cuda")
if hang.TWIN:
    values.erfinv_()
torch.cuda.synchronize()

inbox.receive()
with torch.cuda.stream(side):
    values.erfinv_()  # mark: first
torch.cuda.synchronize()
hang.finish(inbox.received())
