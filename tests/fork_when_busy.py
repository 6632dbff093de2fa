"""Forks while another thread holds a lock that a first call needs. The child then makes such a call.

python tests/fork_when_busy.py WHAT_THE_THREAD_DOES
"""

import faulthandler
import logging
import os
import signal
import sys
import threading

import numpy as np

import tilewright as tw
from tilewright.backends.targets import target
from tilewright.runtime.dispatch import call_of
from tilewright.runtime.plan import make_plan

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
PARENT, busy, forking = os.getpid(), threading.Event(), threading.Event()


def pause():
    """Stay here, with every lock held, until the fork has begun."""
    if os.getpid() == PARENT and not busy.is_set():
        busy.set()
        forking.wait()
        logging.getLogger("compilers take the lock of logging too")


def pause_in(module, function):
    def watch(frame, event, argument):
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) == (module, function):
            sys.settrace(None)
            pause()

    sys.settrace(watch)


def on_cpu():
    assert np.array_equal(tw.transpose(X, (1, 0, 2)), X.transpose(1, 0, 2))


def for_gpu():
    from tilewright.backends.gpu.compile import compile_launch

    plan, device = make_plan(call_of(tw.transpose, X.astype(DTYPES.pop()), (1, 0, 2))), target("sm_90")
    (launch,) = plan.op.heuristic(plan.problem, device).lower(plan.problem, device).launches
    assert compile_launch(launch, device).asm["cubin"].startswith(b"\x7fELF")


def own_numba():
    import numba

    numba.njit(lambda: 1)()


def own_llvm():
    import numba  # noqa: F401
    from llvmlite.binding import ffi

    with ffi.lib._lock:
        pause()


DTYPES = [np.float16, np.float32]  # so that the child compiles another kernel than the thread
# What the thread calls, where it pauses, and what the child calls.
CASES = {
    "planning": (on_cpu, ("tilewright.ops.transpose.cpu.blocks", "<module>"), on_cpu),
    "importing": (on_cpu, ("numba", "<module>"), on_cpu),
    "numba": (on_cpu, ("tilewright.backends.cpu.entry", "emit"), on_cpu),
    "own_numba": (own_numba, ("numba.core.compiler", "compile_extra"), on_cpu),
    "llvm": (own_llvm, ("", ""), on_cpu),
    "triton": (for_gpu, ("triton.compiler.compiler", "make_ir"), for_gpu),
}

if __name__ == "__main__":
    in_thread, place, in_child = CASES[sys.argv[1]]
    ignored = []
    sys.unraisablehook = lambda report: ignored.append(report.exc_value)
    faulthandler.dump_traceback_later(240, exit=True)  # only a deadlock takes that long
    thread = threading.Thread(target=lambda: (pause_in(*place), in_thread()))
    thread.start()
    busy.wait()
    os.register_at_fork(before=forking.set)
    sys.setswitchinterval(100)  # the thread goes on only if the fork waits for it
    if (child := os.fork()) == 0:
        signal.alarm(120)
        in_child()
        os._exit(len(ignored))
    thread.join()
    print(f"child: {os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])}, ignored errors: {ignored}")
