"""Time GPU-bound training steps once a line arrives, so that many runs can import at once.

It prints the seconds of a step, and the peak of its host memory in MiB.
"""

import resource
import sys

from training import Training

training = Training(1024)
print("ready", flush=True)
steps = int(sys.stdin.readline())
training.start(32, 1024).seconds_per_step(3)
seconds = training.seconds_per_step(steps)
print(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, flush=True)
