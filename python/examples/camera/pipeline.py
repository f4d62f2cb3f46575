"""A C++ camera, three detectors that share its frames, and a viewer that cannot keep up.

One detector hangs in the middle of a frame and is killed, and another does that frame. The viewer
misses frames, and holds no one up.

    c++ -std=c++17 camera.cpp -o camera $(pkg-config --cflags --libs nearwire)
    python pipeline.py ./camera
"""

import multiprocessing
import os
import signal
import subprocess
import sys
from multiprocessing.synchronize import Event

import nearwire

FRAMES = 60
BAD_FRAME = 20
PATIENCE = 60


def detect() -> None:
    """Takes a share of the frames. Each counts as finished when the next is asked for."""
    with nearwire.Worker() as worker:
        worker.subscribe("camera", queue="detect", prefetch=1)
        for message in worker:
            image = message.arrays[0]  # The camera's own memory, read-only.
            if message.flag == BAD_FRAME and not message.is_redelivered:
                worker.send("results", "stuck", flag=os.getpid())
                signal.pause()
            result = {"brightest": image.max(), "redelivered": message.is_redelivered}
            worker.send("results", "done", nearwire.cbor(result), flag=message.flag)


def view(all_done: Event) -> None:
    """Shows the newest frame, on a screen so slow that it takes until the detectors are done."""
    with nearwire.Worker() as worker:
        worker.subscribe("camera", latest=True)
        for shown, message in enumerate(worker, 1):
            all_done.wait()
            if message.flag == FRAMES - 1:
                worker.send("results", "shown", flag=shown)
                return


def main(camera_program: str) -> None:
    """Starts the others, kills the detector that hangs, and checks what came of each frame."""
    processes = multiprocessing.get_context("spawn")
    all_done = processes.Event()
    with nearwire.Worker("results") as worker:
        for _ in range(3):
            processes.Process(target=detect, daemon=True).start()
        processes.Process(target=view, args=[all_done], daemon=True).start()
        camera = subprocess.Popen([camera_program, str(FRAMES)])

        results: dict[int, dict[str, int]] = {}
        while len(results) < FRAMES:
            message = worker.recv(PATIENCE)
            if message.action == "stuck":
                os.kill(message.flag, signal.SIGKILL)
            else:
                results[message.flag] = message.cbor()
        assert camera.wait(PATIENCE) == 0
        all_done.set()
        shown = worker.recv(PATIENCE).flag

    assert all(results[number]["brightest"] == number for number in range(FRAMES))
    assert results[BAD_FRAME]["redelivered"]
    assert shown < FRAMES
    print(f"all {FRAMES} frames were done, and frame {BAD_FRAME} after its detector was killed")
    print(f"the viewer showed {shown} and missed {FRAMES - shown}")


if __name__ == "__main__":
    main(sys.argv[1])
