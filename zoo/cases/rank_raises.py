"""One rank raises, and its clean-up waits for a thread that nobody has told to stop."""

import threading

import hang
import ranks
import torch.distributed as dist

ranks.start()
done = threading.Event()
uploader = threading.Thread(target=done.wait, name="uploader")
uploader.start()
try:
    for step in ranks.STEPS:
        gradients = ranks.gradients()
        ranks.will_not_recover(step)
        if ranks.goes_wrong(step):
            raise ValueError("a bad sample")
        dist.all_reduce(gradients)  # mark: sum
        total = gradients[0].item()
    done.set()
finally:
    uploader.join()  # mark: teardown
    dist.destroy_process_group()
hang.finish(total == 4)
