"""An option, and a group of options."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic, Self, TypeVar, dataclass_transform, overload

from armconv.base.errors import UsageError
from armconv.base.frozen import Class, make_frozen

Given = TypeVar("Given")
Held = TypeVar("Held")


class Option(Generic[Given, Held]):
    """A field of a group, which takes a `Given` value and holds it, checked, as a `Held`. None means not given.

    Its flag is the field's name with hyphens, unless `flag` is another. With `flag=""` it has none.
    """

    # What a value must be, in words: in Python or a manifest and, if that differs, as the text of a flag.
    expected = ""
    expected_text = ""
    metavar = ""
    default: Any = None

    def __init__(
        self, help: str, *, flag: str | None = None, short_flag: str = "", metavar: str = "", default: Any = None
    ) -> None:
        self.help = help
        self.short_flag = short_flag
        self._flag = flag
        self.metavar = metavar or self.metavar
        if default is not None:
            self.default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @property
    def flag(self) -> str:
        """How the command line spells it."""
        return f"--{self.name.replace('_', '-')}" if self._flag is None else self._flag

    @overload
    def __get__(self, group: None, owner: type) -> None: ...

    @overload
    def __get__(self, group: object, owner: type) -> Held: ...

    def __get__(self, group: object, owner: type) -> Any:
        # A dataclass asks its class for the field's default, which is "not given".
        return None if group is None else vars(group).get(self.name, self.default)

    def __set__(self, group: object, value: Given | None) -> None:
        if value is not None:
            vars(group)[self.name] = self.checked(value, self.flag or self.name)

    def convert(self, value: Any) -> Held:
        """Turn a given or a held value into a held one. Raises ValueError or TypeError if it is not as `expected`."""
        raise NotImplementedError

    def parse(self, text: str) -> Any:
        """Turn the text of one flag into a value for `convert`. Raises ValueError if it cannot."""
        return text

    def join(self, earlier: Held, later: Held) -> Held:
        """The value of a flag that is given twice. Raises UsageError if the two contradict each other."""
        if earlier != later:
            raise UsageError(f"{self.flag} is given twice, with different values")
        return earlier

    def spell(self, value: Held) -> list[str]:
        """The flags that give this value, each with its text."""
        return [f"{self.flag} {value}"]

    def checked(self, value: object, subject: str) -> Held:
        """The held value, or a UsageError that calls the option `subject`."""
        try:
            return self.convert(value)
        except (ValueError, TypeError, OverflowError):
            raise UsageError(f"{subject} is {value!r:.200}, but takes {self.expected}") from None

    def from_flags(self, texts: Sequence[str]) -> Held:
        """The held value of a flag that is given once or more."""
        values = []
        for text in texts:
            try:
                values.append(self.convert(self.parse(text)))
            except (ValueError, OverflowError):
                raise UsageError(f"{self.flag} is {text!r}, but takes {self.expected_text or self.expected}") from None
        return functools.reduce(self.join, values)


class Options:
    """The base of every group. A group that inherits from several others is each of them.

    A rule between options goes into `__post_init__`, which calls that of its bases.
    """

    def __post_init__(self) -> None:
        pass

    @classmethod
    def declared(cls) -> dict[str, Option[Any, Any]]:
        """The group's options by name: its own, and then those of its bases."""
        found: dict[str, Option[Any, Any]] = {}
        for base in cls.__mro__:
            for name, member in vars(base).items():
                if isinstance(member, Option):
                    found.setdefault(name, member)
        return found

    @classmethod
    def of(cls, *groups: Options | None, **changes: Any) -> Self:
        """This group, with each option as the last of `groups` to give it has it, and then with `changes`."""
        values: dict[str, Any] = {}
        for group in filter(None, groups):
            values |= group.given(cls)
        return cls(**values | changes)

    def given(self, group: type[Options]) -> Mapping[str, Any]:
        """The values of those options of `group` that were given, even if as their defaults."""
        own = self.declared()
        return {name: vars(self)[name] for name in group.declared() if name in own and name in vars(self)}

    def changed(self, names: Iterable[str]) -> list[Option[Any, Any]]:
        """Those of these options that differ from their defaults."""
        declared = self.declared()
        return [declared[name] for name in names if getattr(self, name) != declared[name].default]

    def flags(self, names: Iterable[str]) -> list[str]:
        """Spell those of these options that differ from their defaults as flags."""
        return [flag for option in self.changed(names) for flag in option.spell(getattr(self, option.name))]

    def refuse(self, names: Iterable[str], reason: str) -> None:
        """Raise UsageError if any of these options is set. `reason` goes on from "--flag would have no effect"."""
        if options := self.changed(names):
            flags = ", ".join(option.flag or option.name for option in options)
            raise UsageError(f"{flags} would have no effect {reason}")


# Neither tells type checkers that the class is frozen: mypy would then take an inherited option for a `Given` value.
@dataclass_transform(kw_only_default=True, field_specifiers=(dataclasses.field,))
def option_group(cls: Class) -> Class:
    """Make a subclass of `Options` a frozen dataclass, whose fields are keywords only."""
    return make_frozen(cls, kw_only=True)


@dataclass_transform()
def arguments(cls: Class) -> Class:
    """As `option_group`, but the class's own fields can be given by position, up to a `KW_ONLY`."""
    return make_frozen(cls, kw_only=False)


def expect(condition: object) -> None:
    """Raise ValueError, for `Option.convert` or `Option.parse`, unless the condition holds."""
    if not condition:
        raise ValueError
