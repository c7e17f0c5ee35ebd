"""Installs a package of conda-forge, with what it depends on: conda_install.py FOLDER PACKAGE"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(folder: Path, package: str) -> None:
    records = await rattler.solve(["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, folder, show_progress=False)


asyncio.run(install(Path(sys.argv[1]).resolve(), sys.argv[2]))
# A thread of rattler's may still call into Python, which would abort an interpreter that is shutting down.
os._exit(0)
