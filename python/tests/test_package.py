"""The package belongs with the programs that are built beside it."""

import nearwire


def test_a_child_process_and_the_command_have_the_same_version(spawn, command):
    child = spawn("""
        import nearwire
        print(nearwire.__version__)
    """)
    assert child.stdout.read().split() == [nearwire.__version__]
    assert command("--version").split() == ["nearwire", nearwire.__version__]


def test_c_and_rust_peers_meet_in_the_rendezvous(compile_c, start, start_example, rendezvous):
    greeter = start(compile_c("ffi/examples/hello.c"))
    assert start_example("hello", "world").wait() == 0
    assert greeter.stdout.read() == "greet: world\n"
    assert rendezvous.is_dir()
