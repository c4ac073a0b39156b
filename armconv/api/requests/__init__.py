"""What each public function takes: its arguments, its own options, and the groups that it shares with others.

The function's signature, the command's flags and a manifest's keys all follow from these classes. There is a module
for each command, so that none waits for the others'. They import no NumPy, which --help would wait for.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from inspect import Parameter, Signature, signature
from typing import ParamSpec, TypeVar, cast

from armconv.base.options.declaring import Options

Arguments = ParamSpec("Arguments")
Request = TypeVar("Request", bound=Options)
Result = TypeVar("Result")


def takes(
    request: Callable[Arguments, Request],
) -> Callable[[Callable[[Request], Result]], Callable[Arguments, Result]]:
    """Turn a function of a request into one that takes the request's fields, for type checkers and `help` too."""
    options = cast(type[Options], request).declared()
    parameters = [
        Parameter(name, each.kind, default=options[name].default if name in options else each.default)
        for name, each in signature(request).parameters.items()
    ]

    def decorate(function: Callable[[Request], Result]) -> Callable[Arguments, Result]:
        @functools.wraps(function, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
        def call(*values: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            return function(request(*values, **keywords))

        returned = function.__annotations__["return"]
        call.__annotations__ = {"return": returned}
        vars(call)["__signature__"] = Signature(parameters, return_annotation=returned)
        return call

    return decorate
