"""Options are declared by annotation, checked by pydantic, and refused by name."""

import functools
import inspect
import numbers
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal, ParamSpec, TypeVar, get_args, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    TypeAdapter,
    ValidationError,
)

from dminimax.errors import OptionError, suggest

_P = ParamSpec("_P")
_R = TypeVar("_R")


def _built_in(value: object) -> object:
    """NumPy's scalars count as Python's."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return value
    return int(value) if isinstance(value, numbers.Integral) else float(value)


Flag = StrictBool
Number = Annotated[float, Field(strict=True, allow_inf_nan=False), BeforeValidator(_built_in)]
NonNegative = Annotated[Number, Field(ge=0)]
Positive = Annotated[Number, Field(gt=0)]
_Integer = Annotated[int, Field(strict=True), BeforeValidator(_built_in)]
Natural = Annotated[_Integer, Field(ge=0)]
Count = Annotated[_Integer, Field(ge=1)]

_COMPLAINTS = {
    "float_type": "must be a finite number, not {input!r}",
    "finite_number": "must be a finite number, not {input!r}",
    "int_type": "must be a whole number, not {input!r}",
    "bool_type": "must be true or false, not {input!r}",
    "string_type": "must be text, not {input!r}",
    "greater_than_equal": "must be at least {ge:,}, not {input:,}",
    "greater_than": "must be above {gt:,}, not {input:,}",
    "less_than_equal": "must be at most {le:,}, not {input:,}",
    "less_than": "must be below {lt:,}, not {input:,}",
    "missing": "must be given",
}


class Options(BaseModel):
    """A frozen set of keyword options."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    def __init__(self, /, **options: Any) -> None:
        with _named("", known=type(self).model_fields):
            super().__init__(**options)


def checked(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Check the arguments that are annotated with one of the kinds above, or with a Literal."""
    signature = inspect.signature(function)
    adapters = {
        name: functools.cache(functools.partial(TypeAdapter, parameter.annotation))
        for name, parameter in signature.parameters.items()
        if _is_declared(parameter.annotation)
    }

    @functools.wraps(function)
    def checking(*arguments: _P.args, **keywords: _P.kwargs) -> _R:
        for name, value in signature.bind(*arguments, **keywords).arguments.items():
            if name in adapters:
                with _named(name):
                    adapters[name]().validate_python(value)
        return function(*arguments, **keywords)

    return checking


def check(name: str, value: object, kind: Any) -> Any:
    """For a value that is no argument, or whose kind is known only at run time."""
    with _named(name):
        return TypeAdapter(kind).validate_python(value)


def _is_declared(annotation: Any) -> bool:
    return get_origin(annotation) in (Annotated, Literal) or (
        type(None) in get_args(annotation) and _is_declared(get_args(annotation)[0])
    )


@contextmanager
def _named(name: str, known: Any = ()) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        fault = error.errors()[0]
        kind, value, context = fault["type"], fault["input"], fault.get("ctx", {})
        key = ".".join(part for part in (name, *fault["loc"]) if part and isinstance(part, str))
        if kind == "value_error":  # from a validator of ours, in its own words
            complaint = str(context["error"])
        elif kind == "extra_forbidden":
            complaint = f"is not an option; {suggest(key, known)}"
        elif kind == "literal_error":
            choices = re.findall(r"'([^']*)'", context["expected"])
            complaint = f"cannot be {value!r}; {suggest(value, choices)}"
        elif kind in _COMPLAINTS:
            complaint = _COMPLAINTS[kind].format(input=value, **context)
        else:
            complaint = f"cannot be {value!r}: {fault['msg'].lower()}"
        raise OptionError(f"{key} {complaint}".strip()) from None
