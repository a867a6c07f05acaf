"""Starting ranks on this machine."""

import os
import signal
import socket
import subprocess
import sys
import time

from hpc.signals import STOP_SIGNALS

GRACE_S = 5


def run_ranks(module: str, arguments: list[str], ranks: int, output: int | None = None) -> int:
    """Run them to their end, passing on stop signals. If one fails, end the rest. Returns the exit status."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": str(ranks)}
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", module, *arguments],
            env=shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)},
            stdout=output,
            stderr=output,
        )
        for rank in range(ranks)
    ]

    def forward(number: int, _: object) -> None:
        for process in processes:
            process.send_signal(number)

    handlers = {number: signal.signal(number, forward) for number in STOP_SIGNALS}
    try:
        while None in (codes := [process.poll() for process in processes]) and not any(codes):
            time.sleep(0.1)
        for rank, code in enumerate(codes):
            if code and code < 0:
                print(f"rank {rank} was killed by {signal.Signals(-code).name}", file=sys.stderr, flush=True)
        processes[0].wait(GRACE_S)  # time to say why
    except subprocess.TimeoutExpired:
        pass
    finally:
        for process in processes:
            process.kill()
            process.wait()
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return next((code if code > 0 else 128 - code for code in codes if code), 0)
