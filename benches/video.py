"""Makes a real video, and decodes a clip of it as a trainer would."""

from pathlib import Path
from typing import Any

import av
import numpy as np

FRAMES_A_SECOND = 25


def encode(path: Path, seconds: int, bits_a_second: int) -> None:
    """H.264 in MP4 with a key frame each second, and the index at the end. Its grain keeps the encoder at the rate."""
    scene = np.random.default_rng(0).integers(0, 256, (4096, 320), dtype=np.uint8)
    with av.open(str(path), "w") as file:
        video = file.add_stream("libx264", rate=FRAMES_A_SECOND, options={"preset": "ultrafast", "g": "25"})
        video.width, video.height, video.bit_rate = 320, 160, bits_a_second
        for number in range(seconds * FRAMES_A_SECOND):
            start = number * 251 % (len(scene) - 240)
            file.mux(video.encode(av.VideoFrame.from_ndarray(scene[start : start + 240], format="yuv420p")))
        file.mux(video.encode())


def middle_clip(file: Any, seconds: int = 2) -> list[bytes]:
    """The frames of `seconds` from the middle of the video in `file`, which is a path or a seekable file."""
    with av.open(file, "r") as video:
        middle = (video.duration or 0) // 2
        video.seek(middle)
        frames = (frame for frame in video.decode(video=0) if frame.time >= middle / av.time_base)
        return [next(frames).to_ndarray().tobytes() for _ in range(seconds * FRAMES_A_SECOND)]
