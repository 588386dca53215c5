"""Reads input the way n8n and people really send it, into the strict types of `inputs`."""

import codecs
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, TypeVar, cast

import msgspec
from msgspec import inspect

from handoff import inputs, names
from handoff.errors import BadInput, TooLarge, quoted

T = TypeVar("T")
In = TypeVar("In", bound=inputs.Input)

DEEPEST = 32
MOST_VALUES = 200_000
JSON_SIZES = {"task_state": inputs.LARGEST_TASK_STATE, "payload": inputs.LARGEST_PAYLOAD}
FLAGS = {
    **dict.fromkeys(("true", "yes", "1"), True),
    **dict.fromkeys(("false", "no", "0"), False),
    **dict.fromkeys(names.UNFILLED),
}
# JavaScript cuts text in the middle of an emoji, and a takeover must not be refused for that.
HALF_A_CHARACTER = re.compile(
    rb"\\u(?<!\\\\u)(?i:d[89ab]\w\w(?!\\ud[c-f])|(?<!\\ud[89ab]\w\w\\u)d[c-f]\w\w)"
)


def from_json(body: bytes | msgspec.Raw, kind: type[T]) -> T:
    if isinstance(body, bytes):
        # Two bytes of JSON can become sixty in memory, so size alone is no bound.
        if len(body) > MOST_VALUES and sum(map(body.count, b",[{")) > MOST_VALUES:
            raise TooLarge(f"The body has more than {MOST_VALUES} values.")
        body = HALF_A_CHARACTER.sub(rb"\\ufffd", body.removeprefix(codecs.BOM_UTF8))
    try:
        return cast(T, _decoder(cast(Hashable, kind))(body))
    except msgspec.ValidationError as error:
        raise BadInput(f"The body is not what this route takes: {str(error)[:300]}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadInput(f"The body is not valid JSON in UTF-8: {error}.") from None
    except RecursionError:
        raise BadInput(f"The body is nested more than {DEEPEST} levels deep.") from None


@cache
def _decoder(kind: Any) -> Callable[[bytes | msgspec.Raw], object]:
    return msgspec.json.Decoder(kind, strict=False).decode


def from_pairs(pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """A form or a query, where n8n writes `obj[a]=1` and `arr[0]=1`."""
    values: dict[str, Any] = {}
    for key, value in pairs:
        *path, last = re.split(r"\]?\[", key.removesuffix("]")) if "[" in key else [key]
        if len(path) > DEEPEST:
            raise BadInput(f"{quoted(key)} is nested more than {DEEPEST} levels deep.")
        node = values
        for step in path:
            node = node.setdefault(step, {})
            if not isinstance(node, dict):
                break
        if not isinstance(node, dict) or node.setdefault(last or _next(node, path), value) != value:
            raise BadInput(f"{quoted(key)} is given twice, with different values. Give it once.")
    return {key: _with_lists(value) for key, value in values.items()}


def _next(node: dict[str, Any], path: list[str]) -> str:
    return str(len(node)) if path else ""


def _with_lists(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if list(value) == [str(index) for index in range(len(value))]:
        return [_with_lists(item) for item in value.values()]
    return {key: _with_lists(item) for key, item in value.items()}


class _Field(NamedTuple):
    types: set[type]
    wanted: str


def _leaves(node: inspect.Type) -> Iterator[inspect.Type]:
    yield node
    if isinstance(node, inspect.Metadata):
        yield from _leaves(node.type)
    elif isinstance(node, inspect.UnionType):
        for member in node.types:
            yield from _leaves(member)


@cache
def _fields(kind: type) -> dict[str, _Field]:
    info = inspect.type_info(kind)
    assert isinstance(info, inspect.StructType)
    fields = {}
    for field in info.fields:
        leaves = list(_leaves(field.type))
        notes = [
            leaf.extra_json_schema or {} for leaf in leaves if isinstance(leaf, inspect.Metadata)
        ]
        wanted = ", or ".join(note["description"] for note in notes)
        fields[field.name] = _Field({type(leaf) for leaf in leaves}, wanted)
    return fields


def convert(kind: type[In], *sources: dict[str, Any]) -> In:
    fields = _fields(kind)
    values: dict[str, Any] = {}
    for source in sources:
        for key, value in source.items():
            name = key.strip()
            if name not in fields:
                if name or value not in ("", None):  # a blank row is n8n's, not the user's
                    raise BadInput(f"Unknown field {quoted(key)}. Use: {', '.join(fields)}.")
                continue
            value = _tidy(name, value, fields[name].types)
            if value is not None and values.setdefault(name, value) != value:
                raise BadInput(f"`{name}` is given twice, with different values. Give it once.")
    try:
        result = msgspec.convert(values, kind, strict=False)
    except msgspec.ValidationError as error:
        name = re.findall(r"`(?:\$\.)?(\w+)", str(error))[-1]
        if name not in values:
            raise BadInput(f"`{name}` is missing. It must be {fields[name].wanted}.") from None
        raise BadInput(f"`{name}` must be {fields[name].wanted}.") from None
    if getattr(result, "ttl", None) == 0:
        raise BadInput(f"`ttl` must be {fields['ttl'].wanted}.")
    return result


def _tidy(name: str, value: Any, types: set[type]) -> Any:
    """None for a value that is absent."""
    if isinstance(value, str):
        value = names.person(value) if name in ("owner", "requested_by") else value.strip()
        if not value:
            return None
        if inspect.LiteralType in types:
            return value.lower()
        if inspect.BoolType in types and value.lower() in FLAGS:
            return FLAGS[value.lower()]
        if name in JSON_SIZES and value[0] in "{[":
            try:
                value = from_json(value.encode(), object)
            except BadInput:
                raise BadInput(f"`{name}` starts like JSON but is not valid JSON.") from None
        elif inspect.ListType in types and inspect.StrType not in types:
            value = [item.strip("\"' ") for item in value.strip("[]").split(",")]
    elif type(value) in (int, float):
        if inspect.BoolType in types and value in (0, 1):
            return bool(value)
        if inspect.StrType in types:
            return str(value).removesuffix(".0")
        if inspect.ListType in types:
            value = [value]
    if name in JSON_SIZES:
        _check_size(name, value)
    elif isinstance(value, list) and inspect.ListType in types:
        items = [_tidy(name, item, {inspect.StrType}) for item in value]
        return [item for item in items if item is not None] or None
    return value


def _check_size(name: str, value: Any) -> None:
    with suppress(RecursionError):  # the walk below names that cause
        if len(msgspec.json.encode(value)) > JSON_SIZES[name]:
            raise BadInput(f"`{name}` must be at most {JSON_SIZES[name]} bytes as JSON.")
    level = [value]
    for _ in range(DEEPEST + 1):
        nested = [item for item in level if isinstance(item, dict | list)]
        level = [x for item in nested for x in (item.values() if isinstance(item, dict) else item)]
    if nested:
        raise BadInput(f"`{name}` is nested more than {DEEPEST} levels deep.")
