"""What the suites for the other tools share."""

import io
import random

import pytest
from PIL import Image


@pytest.fixture
def picture():
    """Makes a small image that depends on its seed alone."""
    return lambda seed: Image.frombytes("RGB", (5, 3), random.Random(seed).randbytes(45))


@pytest.fixture
def png(picture):
    def encoded(seed):
        file = io.BytesIO()
        picture(seed).save(file, "PNG")
        return file.getvalue()

    return encoded
