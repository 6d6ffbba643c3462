"""A build backend for pip, which leaves the work to `cargo xtask package`."""

import shutil
import subprocess
import tempfile
from pathlib import Path


class UnsupportedOperation(Exception):
    """Tells a front end to build the wheel directly."""


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    if shutil.which("cargo") is None:
        raise SystemExit("building warpstep needs Rust 1.95; put cargo on PATH")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["cargo", "xtask", "package", "--output", folder], check=True)
        (wheel,) = Path(folder).glob("*.whl")
        shutil.copy(wheel, wheel_directory)
        return wheel.name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    raise UnsupportedOperation("warpstep's source is its git repository")
