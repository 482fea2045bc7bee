"""The host polls an event behind a stuck kernel, so no single driver call lasts long."""

import time

import hang
import torch
from inbox import Inbox


def poll_until_done(event: torch.cuda.Event) -> None:
    while not event.query():
        time.sleep(0.001)


inbox = Inbox()
done = torch.cuda.Event()
inbox.receive()
done.record()
poll_until_done(done)  # mark: poll
hang.finish(inbox.received())
