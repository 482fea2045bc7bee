"""Run a Triton kernel and a compiled function, to be sampled: `pc_generated.py SECONDS`."""

import sys
import time

import torch
from triton_increment import increment

function = torch.compile(lambda values: (values.sin() * 2).softmax(-1))
values = torch.randn(8192, 4096, device="cuda")
function(values)
increment[(values.numel() // 128,)](values)
end = time.monotonic() + float(sys.argv[1])
while time.monotonic() < end:
    increment[(values.numel() // 128,)](function(values))
    torch.cuda.synchronize()
