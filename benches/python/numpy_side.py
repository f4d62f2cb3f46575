"""The floor for a frame from ordinary memory: one `numpy.copyto` between two warm arrays.

The lead makes the copies, and the follower has nothing to do.
"""

from collections.abc import Iterable
from typing import NoReturn

import numpy as np
from passes import make_frame, serve_frames
from side import Frames, Side, main


def serve(side: Side) -> NoReturn:
    """Serves the controller's requests."""
    if not isinstance(side.work, Frames):
        raise TypeError("NumPy only copies frames")
    source, destination = make_frame(side.work.shape), make_frame(side.work.shape)

    def copy(stamps: Iterable[int]) -> None:
        for stamp in stamps:
            source[0, 0, 0] = stamp
            np.copyto(destination, source)

    side.wait_for_other_side()
    serve_frames(side, copy, echo=lambda: None)


if __name__ == "__main__":
    main(serve)
