"""A pytest plug-in for a first run on hardware, where one test can ruin its whole process.

Each result is written as its test ends. A process that hangs, or whose CUDA context has died, is
ended, and pytest-xdist starts another for the remaining tests.
"""

import faulthandler
import json
import os
import signal
import sys
from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption("--results", type=Path, help="add a line of JSON here as each test ends")
    parser.addoption("--test-seconds", type=int, default=0, help="end a process stuck for so long")


def pytest_configure(config):
    if not hasattr(config, "workerinput") and config.getoption("--results"):
        config.pluginmanager.register(Results(config.getoption("--results")))
    config.pluginmanager.register(Guard(config.getoption("--test-seconds")))


class Results:
    def __init__(self, path):
        self.path = path

    def pytest_collectreport(self, report):
        if report.failed:
            self.add(report)

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self.add(report)

    def add(self, report):
        result = {"test": report.nodeid, "outcome": report.outcome, "why": report.longreprtext}
        with self.path.open("a") as file:
            print(json.dumps(result), file=file)


def context_error():
    """After a kernel's fault, every call in the process gives that same error."""
    driver = sys.modules.get("cuda.bindings.driver")
    if driver is None:
        return None
    (code,) = driver.cuCtxSynchronize()
    unused = driver.CUresult.CUDA_ERROR_NOT_INITIALIZED, driver.CUresult.CUDA_ERROR_INVALID_CONTEXT
    return code.name if code and code not in unused else None


class Guard:
    def __init__(self, seconds):
        self.seconds, self.failed, self.stderr = seconds, False, os.dup(2)
        # It prints every thread's stack and then dies of the signal, even inside a driver call.
        faulthandler.register(signal.SIGALRM, self.stderr, chain=True)

    def pytest_runtest_logreport(self, report):
        self.failed |= report.failed

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item):
        self.failed = False
        signal.alarm(self.seconds)
        try:
            result = yield
            if self.failed and (error := context_error()):
                os.write(self.stderr, f"\n{item.nodeid} left its context with {error}\n".encode())
                os._exit(1)
            return result
        finally:
            signal.alarm(0)
