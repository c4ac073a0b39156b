"""Fuzzes one reader through the whole of `armconv.convert`, guided by coverage.

    pip install atheris
    python -m tests.robustness.fuzz READER FOLDER [SECONDS]

READER is tflite, onnx, caffe, tensorflow or armnn. The first run fills FOLDER/READER/corpus with the models that the
reader's own tests make; later runs go on from there. A finding is an exception other than a refusal, a mismatch, a
warning, over 10 seconds of processor time, or over 4 GB. The first input of each kind goes to FOLDER/READER/findings,
and the run goes on. With 0 seconds, the findings are tried again, and those that are fixed are removed.

A sound model near the limits on work takes minutes, so those are 256 times lower here. What is still slow or large
has got past them.
"""

import collections
import hashlib
import os
import pkgutil
import random
import re
import resource
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

MEMORY_BYTES = 4 << 30
SECONDS_EACH = 10
LARGEST_INPUT = 1 << 14
LIMITS_DIVISOR = 256
LIMITS_ON_WORK = {
    "ir.lowering.tensor": [
        "MAX_TENSOR_BYTES",
        "MAX_LAYERS",
        "_FOLD_GROWTH_BYTES",
        "FOLD_TOTAL_BYTES",
        "_FOLD_AT_ONCE_BYTES",
        "_FOLD_MULTIPLY_ACCUMULATES",
    ],
    "ir.runtime.cost": ["MAX_LIVE_BYTES", "MAX_MULTIPLY_ACCUMULATES", "MAX_VALUES"],
    "serializer.schema": ["MAX_BYTES"],
    "parsers.onnx.graphs": ["MAX_EXPANDED_NODES"],
    "parsers.onnx.operators.constants": ["MAX_GENERATED_ELEMENTS"],
    "parsers.tflite.subgraphs": ["MAX_INLINED_OPERATORS"],
    "parsers.tensorflow.inlining": ["MAX_INLINED_NODES"],
    "parsers.tensorflow.model": ["MAX_TENSORS"],
}


def keep(corpus, data):
    if len(data) <= LARGEST_INPUT:
        Path(corpus, hashlib.sha1(data).hexdigest()).write_bytes(data)


def pytest_configure():
    """As a plugin of the reader's tests, keeps each model that they open, and the parts of those that they merge."""
    from armconv.api.sources import opening as sources
    from tests.onnx import models

    corpus, read_source, merge = os.environ["FUZZ_CORPUS"], sources.read_source, models.merge

    def keep_and_read(files, *arguments):
        keep(corpus, files[0].read_bytes())
        return read_source(files, *arguments)

    def keep_and_merge(cases):
        cases = list(cases)
        for model, _ in cases:
            keep(corpus, model.SerializeToString())
        return merge(cases)

    sources.read_source, models.merge = keep_and_read, keep_and_merge
    models.check_model = lambda _, model, *__, **___: keep(corpus, model.SerializeToString())


def fill(corpus, reader):
    from tests.robustness.seeds import seeds

    corpus.mkdir(parents=True)
    for data in seeds(reader):
        keep(corpus, data)
    if reader != "armnn":
        selection = ["-k", "not CpuRef and not CpuAcc and not 20.08 and not geometry", f"tests/{reader}"]
        command = [sys.executable, "-m", "pytest", "-p", "tests.robustness.fuzz", *selection]
        subprocess.run(command, env=os.environ | {"FUZZ_CORPUS": str(corpus)}, stdout=subprocess.DEVNULL)


def lower_limits():
    """Divides each limit on work, in its module and in those that have imported it."""
    for home, names in LIMITS_ON_WORK.items():
        for name in names:
            limit = pkgutil.resolve_name(f"armconv.{home}.{name}")
            for module_name, module in sys.modules.items():
                if module_name.startswith("armconv.") and vars(module).get(name) is limit:
                    setattr(module, name, limit // LIMITS_DIVISOR)


class TooSlow(Exception):
    pass


class Run:
    def __init__(self, reader, folder, seconds):
        self.reader, self.findings = reader, folder / "findings"
        self.findings.mkdir(exist_ok=True)
        self.scratch = tempfile.TemporaryDirectory()
        self.counts = collections.Counter()
        self.sound = []
        self.recorded = []
        self.seconds, self.start = seconds, None

    def judge(self, data):
        from tests.robustness.judging import judge

        signal.setitimer(signal.ITIMER_PROF, SECONDS_EACH)
        outcome, details = judge(self.reader, data, self.scratch.name)
        signal.setitimer(signal.ITIMER_PROF, 0)
        return outcome, details

    def try_input(self, data):
        from tests.robustness.mutating import RECORD_MARK

        outcome, details = self.judge(data)
        self.counts[outcome] += 1
        if outcome == "converted" and not self.start:
            self.sound.append(data)
            if data.endswith(RECORD_MARK):
                self.recorded.append(data)
        if details and self.counts[outcome] == 1:
            path = self.findings / re.sub(r"\W+", "_", outcome)[:100]
            path.write_bytes(data)
            path.with_suffix(".txt").write_text(details)
        if self.start and time.process_time() > self.start + self.seconds:
            self.finish()

    def retry_findings(self):
        for path in sorted(self.findings.glob("*.txt")):
            outcome, details = self.judge(path.with_suffix("").read_bytes())
            self.counts[outcome] += 1
            path.write_text(details)
            if not details:
                path.unlink()
                path.with_suffix("").unlink()
        self.finish()

    def finish(self):
        lines = [f"{self.reader}: {self.counts.total()} inputs, {time.process_time():.0f} s of processor time"]
        sys.stdout.write(
            "\n  ".join([*lines, *(f"{count} {name}" for name, count in self.counts.most_common())]) + "\n"
        )
        sys.stdout.flush()
        self.scratch.cleanup()
        # libFuzzer takes SystemExit for a crash.
        os._exit(bool(self.counts.keys() - {"converted", "refused"}))


def stop_slow_input(*_):
    raise TooSlow


def fuzz(run, corpus):
    import atheris

    from tests.robustness.mutating import mutate

    def mutator(data, size, seed):
        # The time counts from here, when the corpus has been read.
        run.start = run.start or time.process_time()
        chance = random.Random(seed)
        if chance.random() < 0.1:
            return atheris.Mutate(data, size)
        # The corpus fills up with models that are refused early, and those never reach the later stages.
        data = chance.choice(run.sound) if chance.random() < 0.6 else data
        # Few .armnn files have a record, and no change gives one to the others.
        data = chance.choice(run.recorded) if run.recorded and chance.random() < 0.25 else data
        return mutate(run.reader, data, chance.choice(run.sound), chance)[:size]

    flags = [f"-max_len={LARGEST_INPUT}", "-rss_limit_mb=0", "-mutate_depth=2", f"-artifact_prefix={run.findings}/"]
    atheris.Setup([sys.argv[0], str(corpus), *flags], run.try_input, custom_mutator=mutator)
    atheris.Fuzz()


def main(reader, folder, seconds="600"):
    import atheris

    folder = Path(folder, reader).resolve()
    # Parsers are imported on demand, so the hook stays on.
    with atheris.instrument_imports(include=["armconv"] if int(seconds) else ["nothing"], enable_loader_override=False):
        if not (folder / "corpus").exists():
            fill(folder / "corpus", reader)
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
        signal.signal(signal.SIGPROF, stop_slow_input)
        import tests.robustness.judging  # noqa: F401

        lower_limits()
        run = Run(reader, folder, int(seconds))
        fuzz(run, folder / "corpus") if int(seconds) else run.retry_findings()


if __name__ == "__main__":
    main(*sys.argv[1:])
