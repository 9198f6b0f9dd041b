"""The settings as keywords, for `help()`, editors and type checkers."""

import dataclasses
import inspect
import re
import textwrap
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from lambda_discrepancy.envs.errors import UsageError

from .fields import described, flag, given_type

Keywords = ParamSpec("Keywords")
Result = TypeVar("Result")


def takes(kind: Callable[Keywords, Any]) -> Callable[[Callable[..., Result]], Callable[Keywords, Result]]:
    """Give a function the signature of this dataclass. Its errors also name flags as keywords."""

    def decorate(function: Callable[..., Result]) -> Callable[Keywords, Result]:
        signature = inspect.signature(function)
        *parameters, rest = signature.parameters.values()
        lines = [inspect.getdoc(function) or "", ""]
        for field in dataclasses.fields(kind):  # type: ignore[arg-type]
            if field.name in signature.parameters:
                continue
            default = None if field.default is dataclasses.MISSING else field.default
            parameters.append(
                inspect.Parameter(
                    field.name, rest.KEYWORD_ONLY, default=default, annotation=given_type(field)
                )
            )
            if field.metadata:
                lines.append(
                    textwrap.fill(f"{field.name}: {described(field)}", 100, subsequent_indent="    ")
                )
        keywords = {"--resume": "resume()"} | {flag(each.name): f"{each.name}=" for each in parameters}

        @wraps(function)
        def call(*arguments: Any, **given: Any) -> Result:
            try:
                return function(*arguments, **given)
            except UsageError as error:
                flags = dict.fromkeys(re.findall(r"(?<!\S)--[a-z-]+", str(error)))
                if words := [f"{each} is {keywords[each]}" for each in flags if each in keywords]:
                    error.add_note(f"In Python, {', '.join(words)}")
                raise

        call.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        call.__doc__ = "\n".join(lines)
        return call

    return decorate
