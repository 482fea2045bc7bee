"""Time GPU-bound training steps once a line arrives, so that many runs can import at once."""

import sys

from training import Training

training = Training(1024)
print("ready", flush=True)
steps = int(sys.stdin.readline())
training.start(32, 1024).seconds_per_step(3)
print(training.seconds_per_step(steps), flush=True)
