"""A Triton kernel computes offsets into 3 GiB in 32 bits. The last rows wrap around."""

import hang
import torch
import triton
import triton.language as tl

ROWS, STRIDE = 3072, 1 << 20


@triton.jit
def copy_row_heads(table: tl.tensor, out: tl.tensor, stride: tl.int32, wide: tl.constexpr) -> None:
    row = tl.program_id(0)
    if wide:
        row = row.to(tl.int64)
    columns = tl.arange(0, 128)
    head = tl.load(table + row * stride + columns)  # mark: load
    tl.store(out + row * 128 + columns, head)


heads = torch.zeros(ROWS, 128, dtype=torch.int8, device="cuda")
table = torch.ones(ROWS, STRIDE, dtype=torch.int8, device="cuda")
copy_row_heads[(1,)](table, heads, STRIDE, hang.TWIN)
torch.cuda.synchronize()

if not hang.TWIN:
    hang.announce()
copy_row_heads[(ROWS,)](table, heads, STRIDE, hang.TWIN)
torch.cuda.synchronize()
hang.finish(bool(heads.cpu().eq(1).all()))
