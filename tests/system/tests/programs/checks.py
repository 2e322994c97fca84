"""Runs in a partition, and tries the edges of the Python module and of the C library under it."""

import ctypes
import fcntl
import select
import signal
import threading
import time
from pathlib import Path

import cloison
from cloison import Channel, Gate, Status

FLOCK = 73


def fails(expected, function, *arguments):
    try:
        function(*arguments)
    except cloison.Error as error:
        assert error.status == expected and str(error), (error.status, error)
    except Exception as error:
        assert type(error) is expected, error
    else:
        raise AssertionError(f"{function} did not fail")


def a_signal_does_not_fail_a_wait_for_the_interrupts_lock(channel):
    """Python installs its handlers without SA_RESTART."""
    signal.signal(signal.SIGUSR1, lambda *_: None)
    waiter, task = threading.get_ident(), threading.get_native_id()

    def interrupt_and_unlock():
        while not Path(f"/proc/self/task/{task}/syscall").read_text().startswith(f"{FLOCK} "):
            time.sleep(0.01)
        signal.pthread_kill(waiter, signal.SIGUSR1)
        time.sleep(0.1)
        fcntl.flock(config, fcntl.LOCK_UN)

    with open("/sys/bus/pci/devices/0000:00:01.0/config", "rb") as config:
        fcntl.flock(config, fcntl.LOCK_EX)
        threading.Thread(target=interrupt_and_unlock, daemon=True).start()
        assert channel.arm()


def channels():
    fails(Status.NOT_FOUND, Channel, "absent")
    fails(Status.NOT_FOUND, Channel, "store")
    with Channel("checks") as channel:
        fails(Status.IN_USE, Channel, "checks")
        fails(Status.TOO_LARGE, channel.send, bytes(channel.max_message + 1))
        start = time.monotonic()
        fails(Status.TIMED_OUT, channel.receive, 0.05)
        assert time.monotonic() - start >= 0.05

        signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
        fails(ZeroDivisionError, lambda: (signal.alarm(1), channel.receive()))

        a_signal_does_not_fail_a_wait_for_the_interrupts_lock(channel)

        fails(TypeError, channel.send, "text")
        longest = b"y" * channel.max_message
        for message in b"", b"\0x", bytearray(b"z"), memoryview(b"abc")[1:], longest:
            channel.send(message)
            assert channel.receive(60) == message

        # Both rings fill up, and receiving then makes room.
        while channel.try_send(bytes(4000)) or not channel.arm(receive=False, send=4000):
            pass
        while channel.arm(receive=False, send=4000):
            if channel.try_receive() is None and channel.arm(send=4000):
                assert select.select([channel], [], [], 60)[0]
        assert channel.try_send(bytes(4000))
    channel.close()
    fails(ValueError, channel.receive)
    Channel("checks").close()


def gates():
    fails(Status.NOT_FOUND, Gate, "checks")
    with Gate("store") as gate:
        assert gate.kv_get(b"key") is None
        gate.kv_put(bytearray(b"key"), memoryview(b"a\0b"))
        assert gate.kv_get(b"key") == b"a\0b"
        fails(Status.TOO_LARGE, gate.kv_put, b"key", bytes(cloison.KV_MAX_VALUE + 1))

        gate.write(1024, b"key")
        assert gate.call(1, 1024, 3) == (0, 3)
        assert gate.read(1024 + 64, 3) == b"a\0b"
        assert gate.call(999) == (2**64 - 1, 2**64 - 1)
        assert gate.buffer_size == 8192
        fails(IndexError, gate.read, 8190, 3)
        fails(IndexError, gate.write, -1, b"x")
        assert gate.kv_remove(b"key") and not gate.kv_remove(b"key")


def null_pointers():
    library, handle = ctypes.CDLL("libcloison.so"), ctypes.c_void_p(1)
    assert library.cloison_channel_open(None, ctypes.byref(handle)) == Status.INVALID
    assert not handle
    assert library.cloison_channel_open(b"checks", None) == Status.INVALID
    assert library.cloison_channel_fd(None) == Status.INVALID
    assert library.cloison_gate_call(None, 0, None, None) == Status.INVALID
    library.cloison_channel_close(None)


if __name__ == "__main__":
    channels()
    gates()
    null_pointers()
    print("all is well")
