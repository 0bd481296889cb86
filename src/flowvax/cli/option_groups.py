"""Options that several commands share, or that one function handles together."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

type Command = Callable[..., None]


def add_option_group(
    parameter_name: str,
    options: Mapping[str, inspect.Parameter],
    build_value: Callable[..., object],
) -> Callable[[Command], Command]:
    """Return a decorator that replaces a command's parameter `parameter_name` with `options`.

    The command receives `build_value`, called with those options as keywords, in that parameter.
    """

    def decorate_command(command: Command) -> Command:
        @functools.wraps(command)
        def run_command(**arguments: Any) -> None:
            value = build_value(**{name: arguments.pop(name) for name in options})
            command(**{parameter_name: value}, **arguments)

        # Typer derives the options from the signature and the annotations.
        parameters = dict(inspect.signature(command).parameters)
        del parameters[parameter_name]
        for name, option in options.items():
            parameters[name] = option.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        signature = inspect.Signature(list(parameters.values()))
        run_command.__signature__ = signature  # type: ignore[attr-defined]
        run_command.__annotations__ = {
            name: parameter.annotation for name, parameter in parameters.items()
        }
        return run_command

    return decorate_command
