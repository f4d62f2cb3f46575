"""Run `python hello.py` in one terminal, and `python hello.py world` in another."""

import sys

import nearwire


def listen() -> None:
    """Prints one message."""
    with nearwire.Worker("greeter") as worker:
        message = worker.recv()
        print(f"{message.action}: {message.payload.decode()}")


def greet(text: str) -> None:
    """Waits for the listener, and sends it the text."""
    with nearwire.Worker() as worker:
        greeter = worker.wait_for("greeter", timeout=60)
        worker.send(greeter, "greet", text.encode())


if __name__ == "__main__":
    if len(sys.argv) > 1:
        greet(sys.argv[1])
    else:
        listen()
