"""Another user of the node. It takes the addresses of the sockets that its own test has started."""

import array
import contextlib
import fcntl
import os
import socket
import sys

what, user, *addresses = sys.argv[1:]
os.setuid(int(user))


def connect(address):
    kind = socket.SOCK_SEQPACKET if "sampler" in address else socket.SOCK_STREAM
    connection = socket.socket(socket.AF_UNIX, kind)
    connection.connect("\0" + address)
    return connection


if what == "ask":
    memory = os.memfd_create("stranger", os.MFD_ALLOW_SEALING)
    os.ftruncate(memory, 300 << 20)
    fcntl.fcntl(memory, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
    for address in addresses:
        heard = b""
        with connect(address) as connection, contextlib.suppress(ConnectionError):
            rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [memory]))
            connection.sendmsg([b"\0"], [rights])
            heard = connection.recv(100)
        print("heard", len(heard))
elif what == "flood":
    print("flooding", flush=True)
    while True:
        for address in addresses:
            with socket.socket(socket.AF_UNIX) as connection, contextlib.suppress(OSError):
                connection.setblocking(False)
                connection.connect("\0" + address)
elif what == "squat":
    listeners = [socket.socket(socket.AF_UNIX) for _ in addresses]
    for listener, address in zip(listeners, addresses, strict=True):
        listener.bind("\0" + address)
        listener.listen()
    print("listening", flush=True)
    print("got", len(listeners[0].accept()[0].recv(1)), flush=True)
    sys.stdin.read()
