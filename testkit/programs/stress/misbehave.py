"""A job that sends its own watcher nonsense, and then scribbles over the memory that they share."""

import ctypes
import fcntl
import os
import random
import resource
import socket
import time

ADDRESS = "\0gpuwhy-" + os.environ["GPUWHY_WATCHER"].split(":")[1]
LARGE = 300 << 20


def connect():
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(ADDRESS)
    return connection


def send(status, *descriptors):
    with connect() as connection:
        socket.send_fds(connection, [bytes([status])], descriptors)
        connection.recv(1)


def memory(size, seals, flags=0):
    descriptor = os.memfd_create("nonsense", os.MFD_ALLOW_SEALING | flags)
    os.ftruncate(descriptor, size)
    fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, seals)
    return descriptor


ctypes.CDLL("libcuda.so.1").cuInit(0)
for status in (0, 255):
    unsealed = memory(LARGE, 0)
    send(status, unsealed)
    os.ftruncate(unsealed, 0)
    send(status, memory(1, fcntl.F_SEAL_SHRINK))
    send(status, *os.pipe(), os.open("/dev/zero", os.O_RDONLY))
    send(status)

# The test gives the watcher fewer descriptors than these silent connections would take.
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
silent = [connect() for _ in range(600)]
send(0)

with open("/proc/self/maps") as maps:
    shared = [line.split()[0] for line in maps if " rw-s " in line and "memfd:gpuwhy" in line]
start, end = (int(address, 16) for address in shared[0].split("-"))
words = (ctypes.c_uint32 * ((end - start) // 4)).from_address(start)
RING_WORDS = 197_632
random.seed(1)
for _ in range(8):
    # The header, the first names, and the ring's head and first records.
    for first, count in [(0, 100), (6144, 100), (len(words) - RING_WORDS, 4000)]:
        for _ in range(count // 4):
            choices = [0, 1, 2, 0xFFFFFFFF, random.getrandbits(32)]
            words[first + random.randrange(count)] = random.choice(choices)
    time.sleep(0.1)
print("done", flush=True)
os._exit(0)
