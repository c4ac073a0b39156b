"""Runs the public models on the real Arm NN, against other engines: python -m benchmarks.scoreboard [NAME_OR_FORMAT...]

It needs the `verify` extra, `armconv device install`, and `python -m benchmarks.public_models`.
"""

import argparse
import sys
from collections.abc import Sequence

from armconv import ArmconvError
from benchmarks.judging import Case, add_device_arguments, judge, summarize
from benchmarks.public_models import chosen_models, require_fetched
from benchmarks.references import reference_run


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("only", nargs="*", metavar="NAME_OR_FORMAT", help="default: all")
    add_device_arguments(parser, backends="CpuAcc,CpuRef")
    options = parser.parse_args(arguments)
    models = chosen_models(options.only)
    require_fetched(models)
    verdicts = []
    for model in models:
        feeds, expected = reference_run(model)
        case = Case(model.paths[0], feeds, expected, model.quantized, model.widening, model.options)
        verdict, detail = judge(case, options.release, options.backends)
        print(f"{model.name:26}{verdict}: {detail}", flush=True)
        verdicts.append(verdict)
    return summarize(verdicts)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ArmconvError as error:
        sys.exit(str(error))
