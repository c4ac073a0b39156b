"""Runs the command line in a process of its own, under the limits that the manual promises to keep."""

import json
import resource
import subprocess
import sys

COMMAND = [sys.executable, "-m", "armconv"]
# Processor time, so that a busy machine makes no difference. The kernel ends a hang.
LIMITS = {resource.RLIMIT_AS: 4 << 30, resource.RLIMIT_CPU: 20}


def start(*arguments, limits=LIMITS, command=COMMAND, **settings):
    def restrict():
        for kind, most in limits.items():
            resource.setrlimit(kind, (most, most))

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*command, *map(str, arguments)], text=True, preexec_fn=restrict, **pipes | settings)


def failure_of(process, status=3):
    """What a process that was given --json says of its failure."""
    output, errors = process.communicate()
    assert process.returncode == status, errors
    assert errors.strip().startswith("Error: ")
    assert json.loads(output)["exit_status"] == status
    return errors
