"""Takes the ways out from a message, and pastes each onto the command, as a user would."""

import json
import re
import shlex

from tests.cli.small_models import invoke

# What a user might put for the placeholders.
SIZE, ROWS = 8, 7
_WORD = r"""(?:'[^']*'|[^\s']+)+"""
_FLAGS = re.compile(rf"(?:[Pp]ass:?| or)((?: --[a-z-]+(?: (?!--|instead|or\b){_WORD})?)+)")
_LEFT_OUT = re.compile(r"[Ll]eave out (?:your )?((?:--[a-z-]+(?: and )?)+)")


def refused(*arguments, status=3, command="convert"):
    """The error that the command's JSON holds, with the whole of what it printed as `text`."""
    result = invoke(command, *arguments, "--json")
    assert result.exit_code == status, result.output
    error = json.loads(result.stdout)["error"]
    # With --json, inspect prints nothing else.
    return {**error, "text": result.stderr or error["way_out"]}


def nodes_of(error):
    return [blocker["node"] for blocker in error["blockers"]]


def ways_in(text, size=SIZE):
    """For each way out, the flags to leave out and the words to add."""
    ways = []
    for line in text.splitlines():
        left_out = [flag for match in _LEFT_OUT.findall(line) for flag in match.split(" and ")]
        added = [shlex.split(flags.rstrip(".,")) for flags in _FLAGS.findall(line)]
        if "instead" in line:
            left_out += [word for words in added for word in words if word.startswith("--")]
        ways += [(left_out, [_filled(word, size) for word in words]) for words in added or ([[]] if left_out else [])]
    return ways


def _filled(word, size):
    return str(ROWS) if word in ("K", "N") else re.sub(r"(?<=[=,])N(?=,|$)", str(size), word)


def without(arguments, flags):
    kept, dropping = [], False
    for word in map(str, arguments):
        if word.startswith("--"):
            dropping = word in flags
        if not dropping:
            kept.append(word)
    return kept


def follow(*arguments, status=3, command="convert", size=SIZE):
    """The refusal, and the report of the conversion for each of its ways out. There must be at least one."""
    error = refused(*arguments, status=status, command=command)
    reports = []
    for left_out, added in ways_in(error["text"], size):
        result = invoke(command, *without(arguments, left_out), *added, "--json")
        assert result.exit_code == 0, f"{error['text']}\nwith {added}, without {left_out}:\n{result.stderr}"
        reports.append(json.loads(result.stdout))
    assert reports, error["text"]
    return error, reports


def bindings(report):
    """The names of the inputs and of the outputs."""
    return [[binding["name"] for binding in report[side]] for side in ("inputs", "outputs")]
