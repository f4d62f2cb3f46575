"""Ctrl-C and signal handlers during each kind of wait."""

import pytest
from waits import WAITS


@pytest.mark.parametrize("wait", WAITS)
def test_a_wait_lets_go_of_the_gil_and_ctrl_c_ends_it(run_python, wait):
    source = """
        import _thread, os, signal, sys, time
        from waits import *

        def interrupt_later():
            time.sleep(0.1)
            _thread.interrupt_main()

        signal.signal(signal.SIGINT, signal.default_int_handler)
        worker, block = WAITS[sys.argv[1]]()
        print(outcome_with(block, lambda: os.kill(os.getpid(), signal.SIGINT)))
        print(outcome_with(block, interrupt_later))
        worker.send(worker.reference, "still works")
        print(worker.recv().action)
        worker.close()
        kill_stopped_processes()
    """
    assert run_python(source, wait) == ["KeyboardInterrupt", "KeyboardInterrupt", "still works"]


@pytest.mark.parametrize("wait", WAITS)
def test_a_handler_may_send_and_then_stop_or_close(run_python, wait):
    source = """
        import os, signal, sys
        import nearwire
        from waits import *

        witness = nearwire.Worker()
        for method in sys.argv[2:]:
            worker, block = WAITS[sys.argv[1]]()

            def handle(*_):
                worker.send(witness.reference, method)
                getattr(worker, method)()

            signal.signal(signal.SIGTERM, handle)
            ending = outcome_with(block, lambda: os.kill(os.getpid(), signal.SIGTERM))
            print(witness.recv().action, ending)
        kill_stopped_processes()
    """
    endings = {"stop": "Stopped", "close": "Closed"}
    if wait == "iterate":
        endings = dict.fromkeys(endings, "returned")
    if wait == "subscribe":
        # A stopped worker may still subscribe.
        del endings["stop"]
    assert run_python(source, wait, *endings) == [" ".join(pair) for pair in endings.items()]


def test_a_wait_goes_on_after_a_handler_that_makes_a_call_of_its_own(run_python):
    source = """
        import os, signal, threading
        import nearwire

        worker, server = nearwire.Worker(), nearwire.Worker()

        def serve():
            outer = server.recv()
            os.kill(os.getpid(), signal.SIGUSR1)
            inner = server.recv()
            outer.reply("outer")
            inner.reply("inner")

        signal.signal(signal.SIGUSR1, lambda *_: print(worker.call(server.reference, "ask").text))
        threading.Thread(target=serve).start()
        print(worker.call(server.reference, "ask").text)
    """
    assert run_python(source) == ["inner", "outer"]


def test_ctrl_c_is_not_lost_while_a_warning_is_logged(run_python):
    source = """
        import logging, signal, threading
        import nearwire
        from waits import outcome

        def pass_warning(record):
            if threading.current_thread() is threading.main_thread():
                signal.raise_signal(signal.SIGINT)
            # The thread that logs is kept busy, so that the close logs the next warning itself.
            is_logging.set()
            is_over.wait()

        def cause_warning():
            worker.send(worker.reference, "held and dropped")
            worker.recv().hold()

        signal.signal(signal.SIGINT, signal.default_int_handler)
        logging.getLogger("nearwire").addFilter(pass_warning)
        worker, is_logging, is_over = nearwire.Worker(), threading.Event(), threading.Event()
        cause_warning()
        is_logging.wait()
        cause_warning()
        print(outcome(worker.close), worker.closed)
        is_over.set()
    """
    assert run_python(source) == ["KeyboardInterrupt True"]
