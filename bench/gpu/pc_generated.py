"""Two seconds of a Triton kernel and a compiled function, for `gpuwhy run --pc continuous`."""

import time

import torch
from triton_increment import increment

function = torch.compile(lambda values: (values.sin() * 2).softmax(-1))
values = torch.randn(8192, 4096, device="cuda")
function(values)
increment[(values.numel() // 128,)](values)
end = time.monotonic() + 2
while time.monotonic() < end:
    increment[(values.numel() // 128,)](function(values))
    torch.cuda.synchronize()
