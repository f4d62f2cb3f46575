"""The package belongs with the programs that are built beside it."""

import ast
import inspect
from pathlib import Path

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


def test_all_that_is_public_has_a_docstring_and_the_stubs_have_the_same():
    def check(nodes, owner):
        for node in nodes:
            if isinstance(node, ast.ClassDef | ast.FunctionDef) and not node.name.startswith("_"):
                built = getattr(owner, node.name)
                assert ast.get_docstring(node).split() == built.__doc__.split(), node.name
                check(node.body, built)

    stubs = Path(nearwire.__file__).with_name("_native.pyi")
    check(ast.parse(stubs.read_text()).body, nearwire._native)
    exported = [getattr(nearwire, name) for name in set(nearwire.__all__) - {"__version__"}]
    for public in exported + [getattr(nearwire.journal, name) for name in nearwire.journal.__all__]:
        members = [member for name, member in inspect.getmembers(public) if name[0] != "_"]
        for member in [public, *filter(inspect.isfunction, members)]:
            assert member.__doc__, member
