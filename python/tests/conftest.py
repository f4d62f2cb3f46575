"""A rendezvous for each test, and processes that end with it. `python/run.py pytest` runs these."""

import contextlib
import itertools
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]


@pytest.fixture(autouse=True)
def rendezvous(monkeypatch):
    """The test's own NEARWIRE_DIR, which its children inherit."""
    monkeypatch.delenv("NEARWIRE_DOMAIN", raising=False)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder, "rendezvous")
        monkeypatch.setenv("NEARWIRE_DIR", str(path))
        yield path


@pytest.fixture(scope="session")
def binaries():
    """The folder in which cargo has built the command, the examples and the C library."""
    if "NEARWIRE_BINARIES" not in os.environ:
        pytest.fail("this test needs cargo's programs: run it with `python/run.py pytest`")
    return Path(os.environ["NEARWIRE_BINARIES"])


@pytest.fixture
def start(rendezvous):
    """`start(program, *arguments, **options)` gives a Popen with three text pipes.

    At the test's end the process and its children are killed, and what is left of its standard
    error goes into the test's report.
    """

    def end(process):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        if process.stderr and not process.stderr.closed:
            print(process.stderr.read() or "", end="", file=sys.stderr)
        for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
            with contextlib.suppress(BrokenPipeError):
                pipe.close()

    def start(*words, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        options = pipes | {"text": True, "bufsize": 1} | options
        process = subprocess.Popen([str(word) for word in words], process_group=0, **options)
        endings.callback(end, process)
        return process

    with contextlib.ExitStack() as endings:
        yield start


@pytest.fixture
def spawn(start, tmp_path):
    """`spawn(source, *arguments)` starts Python on the dedented source, with unbuffered output."""
    numbers = itertools.count()

    def spawn(source, *arguments, **options):
        # `multiprocessing` can import a main module again only if it is a file.
        script = tmp_path / f"child_{next(numbers)}.py"
        script.write_text(textwrap.dedent(source))
        return start(sys.executable, "-u", "-X", "faulthandler", script, *arguments, **options)

    return spawn


@pytest.fixture
def command(start, binaries):
    """`command(*arguments, input=None)` runs `nearwire` to its success, and gives its output."""

    def command(*arguments, input=None):
        process = start(binaries / "nearwire", *arguments)
        output, errors = process.communicate(input)
        assert process.returncode == 0, errors
        return output

    return command


@pytest.fixture
def start_command(start, binaries):
    """`start_command(*arguments)` starts `nearwire`, and waits until it says that it is ready."""

    def start_command(*arguments):
        process = start(binaries / "nearwire", *arguments)
        said = process.stderr.readline()
        assert said.startswith("ready"), said
        return process

    return start_command


@pytest.fixture
def start_example(start, binaries):
    """`start_example(name, *arguments)` starts one of the workspace's Rust examples."""
    return lambda name, *arguments: start(binaries / "examples" / name, *arguments)


@pytest.fixture
def compile_c(binaries, tmp_path):
    """`compile_c(path)` builds a C or C++ file against libnearwire, and gives the program.

    A relative path starts at the root of the checkout.
    """
    library = tmp_path / "libnearwire.so.0"
    library.symlink_to(binaries / "libnearwire_ffi.so")

    def compile_c(path):
        source = CHECKOUT / path
        program = tmp_path / f"{source.name}.out"
        compiler = ["cc"] if source.suffix == ".c" else ["c++", "-std=c++17"]
        flags = [f"-I{CHECKOUT / 'include'}", "-pthread", f"-Wl,-rpath,{tmp_path}"]
        subprocess.run([*compiler, *flags, "-o", program, source, library], check=True)
        return program

    return compile_c


@pytest.fixture
def run_python(spawn):
    """`run_python(source, *arguments)` gives the lines that a program prints.

    It must succeed, with nothing on its standard error. It can import the modules of this folder.
    """
    folders = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    settings = {
        "PYTHONPATH": os.pathsep.join(folders),
        # From 3.12 on, Python warns of each fork in a process with a thread, such as the runtime's.
        "PYTHONWARNINGS": "ignore:This process:DeprecationWarning",
    }

    def run_python(source, *arguments):
        process = spawn(source, *arguments, env=os.environ | settings)
        output, errors = process.communicate()
        assert (process.returncode, errors) == (0, ""), output
        return output.splitlines()

    return run_python
