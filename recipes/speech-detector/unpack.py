"""Download the packages of sources.toml with apt-get, and unpack them without installing them."""

import argparse
import subprocess
import tempfile
import zipfile
from pathlib import Path

from sources import SOURCES


def unpack_package(package: str, directory: Path) -> None:
    with tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory:
        subprocess.run(["apt-get", "download", package], cwd=temporary_directory, check=True)
        content = Path(temporary_directory, "content")
        subprocess.run(["dpkg", "-x", *Path(temporary_directory).glob("*.deb"), content], check=True)
        for path in list(content.rglob("*.pk3")):
            with zipfile.ZipFile(path) as archive:
                archive.extractall(path.parent)
        content.rename(directory)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", type=Path, help="the output directory")
    packages = parser.parse_args().packages.absolute()
    packages.mkdir(parents=True, exist_ok=True)
    for name in sorted({name for category in SOURCES.values() for name in category}):
        if not (packages / name).exists():
            unpack_package(name, packages / name)
