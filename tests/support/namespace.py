"""A program that holds a network namespace open, and is the scripted model in it.

`support.agents` starts one for nearly each of its tests, so it imports neither Roost nor pytest.
"""

import fcntl
import os
import socket
import struct
import threading

from support import recording_model

MODEL_PORT = 8899


def _hand_out_sockets():
    channel = socket.socket(fileno=0)
    while channel.recv(1):
        with socket.socket() as made:
            socket.send_fds(channel, [b"!"], [made.fileno()])
    os._exit(0)


def _hold():
    set_flags, up = 0x8914, 1
    with socket.socket() as probe:
        fcntl.ioctl(probe, set_flags, struct.pack("16sH22x", b"lo", up))
    threading.Thread(target=_hand_out_sockets, daemon=True).start()
    recording_model.serve(MODEL_PORT)


if __name__ == "__main__":
    _hold()
