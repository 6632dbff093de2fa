"""Instances that misbehave, but only inside a worker."""

import dataclasses
import os
import signal
import sys
import time

from tilewright.ops.transpose.cpu.blocks import Blocks
from tilewright.ops.transpose.gpu.direct import Direct


def in_worker():
    return "pytest" not in sys.modules


class Crashing(Blocks):
    def lower(self, problem, device):
        if in_worker():
            os.kill(os.getpid(), signal.SIGSEGV)
        return super().lower(problem, device)


class Hanging(Blocks):
    def lower(self, problem, device):
        time.sleep(600 * in_worker())
        return super().lower(problem, device)


class Lazy(Blocks):
    """It leaves out its last tile."""

    def lower(self, problem, device):
        program = super().lower(problem, device)
        (launch,) = program.launches
        return dataclasses.replace(program, launches=(dataclasses.replace(launch, items=launch.items - 1),))


class Wild(Direct):
    """It writes far outside its output, which ruins a CUDA context."""

    def lower(self, problem, device):
        program = super().lower(problem, device)
        (launch,) = program.launches
        target = tuple(digit._replace(step=2**40) for digit in launch.arguments["target"])
        launch = dataclasses.replace(launch, arguments={**launch.arguments, "target": target}, wide=True)
        return dataclasses.replace(program, launches=(launch,))


def endless_kernel(*arguments):
    time.sleep(600)


def broken_kernel(*arguments):
    raise ValueError("no such instruction")


class NeverCompiles(Blocks):
    kernel = "faults:endless_kernel"

    def lower(self, problem, device):
        program = super().lower(problem, device)
        (launch,) = program.launches
        return dataclasses.replace(program, launches=(dataclasses.replace(launch, kernel=self.kernel),))


class FailsToCompile(NeverCompiles):
    kernel = "faults:broken_kernel"
