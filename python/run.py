#!/usr/bin/env python3
"""Builds the package from this checkout, and runs a command that can import it.

The command finds `python`, `pytest` and `nearwire` on its PATH. All that is made lies in cargo's
target folder. An older Python must be able to parse this file, to say that it is too old.
"""

import argparse
import fcntl
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

SOURCE = Path(__file__).resolve().parent
CARGO = os.environ.get("CARGO", "cargo")
MANIFEST = f"--manifest-path={SOURCE / 'Cargo.toml'}"
OLDEST_PYTHON = (3, 11)
REQUIREMENTS = ["numpy>=2", "pytest>=9", "pytest-timeout"]


def run(command: "list[str | Path]", failure: str) -> None:
    """Runs one step of the preparation, and ends this program if that fails."""
    if subprocess.run(command, stdout=sys.stderr, check=False).returncode != 0:
        sys.exit(f"run.py: {failure}")


def target_folder() -> Path:
    """Asks cargo where it builds."""
    command = [CARGO, "metadata", MANIFEST, "--no-deps", "--format-version=1"]
    return Path(json.loads(subprocess.check_output(command))["target_directory"])


def build(release: bool, quick: bool) -> None:
    """Builds the extension, and unless `quick` also the programs that tests use as peers."""
    # This choice has the features of `cargo test --workspace`, so nothing is built twice.
    everything = ["--workspace", "--lib", "--bin=nearwire", "--examples"]
    targets = ["--package=nearwire-python"] if quick else everything
    profile = "--profile=release" if release else "--profile=dev"
    run([CARGO, "build", MANIFEST, profile, *targets], "the build failed")


def make_venv(venv: Path) -> None:
    """Makes the tests' virtual environment, unless a whole one with the same recipe is there."""
    # The recipe is written last, so an environment that was left half made has none.
    stamp = venv / "recipe"
    recipe = repr((str(venv), sys.base_prefix, sys.version, REQUIREMENTS))
    python = venv / "bin/python"
    if python.exists() and stamp.exists() and stamp.read_text() == recipe:
        return
    if venv.exists():
        shutil.rmtree(venv)
    run(
        [sys.executable, "-m", "venv", venv],
        "cannot make a virtual environment; Debian and Ubuntu need the package python3-venv",
    )
    run(
        [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *REQUIREMENTS],
        f"pip cannot install {', '.join(REQUIREMENTS)}",
    )
    stamp.write_text(recipe)


def link_package(package: Path, extension: Path) -> None:
    """Fills `package` with links to the source and the extension.

    An extension beside the source belongs to an editable install, and is left alone.
    """
    wanted = {path.name: path for path in (SOURCE / "nearwire").iterdir()}
    wanted.pop("__pycache__", None)
    wanted["_native.abi3.so"] = extension
    package.mkdir(parents=True, exist_ok=True)
    for link in package.iterdir():
        if link.is_symlink() and link.readlink() != wanted.get(link.name):
            link.unlink()
    for name, path in wanted.items():
        if not (package / name).is_symlink():
            (package / name).symlink_to(path)


def main() -> None:
    """Prepares everything, and becomes the command."""
    if sys.version_info < OLDEST_PYTHON:
        found = sys.version.split()[0]
        sys.exit(f"run.py: nearwire needs Python 3.11 or later, and {sys.executable} is {found}")
    parser = argparse.ArgumentParser(description="Runs a command with the package built.")
    parser.add_argument("--release", action="store_true", help="build with optimisations")
    parser.add_argument("--quick", action="store_true", help="build the extension alone")
    parser.add_argument("program", help="such as pytest or python")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()

    build(options.release, options.quick)
    target = target_folder()
    built = target / ("release" if options.release else "debug")
    venv = target / "python-venv"
    imports = built / "python-imports"
    with open(target / "python.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        make_venv(venv)
        link_package(imports / "nearwire", built / "libnearwire_python.so")

    os.environ["PATH"] = os.pathsep.join([str(venv / "bin"), str(built), os.environ["PATH"]])
    os.environ["PYTHONPATH"] = str(imports)
    os.environ["NEARWIRE_BINARIES"] = str(built)
    try:
        os.execvp(options.program, [options.program, *options.arguments])
    except OSError as error:
        sys.exit(f"run.py: cannot run {options.program}: {error.strerror}")


if __name__ == "__main__":
    main()
