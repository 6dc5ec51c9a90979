"""The archives beside this file, which earlier releases wrote."""

import tarfile
from pathlib import Path


def unpack(name, folder):
    with tarfile.open(Path(__file__).with_name(name)) as archive:
        archive.extractall(folder, filter="data")
    return folder
