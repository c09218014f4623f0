"""
Measuring a pickle without loading it. A few hundred bytes can describe a list that holds one list
twice, which holds one list twice, and so on: whatever then hashes, prints or walks it never ends.
"""

import pickletools
from typing import Any, BinaryIO

from .. import limits

_FILLERS = ("APPEND", "APPENDS", "SETITEM", "SETITEMS", "ADDITEMS", "BUILD")
_MARK: list[Any] = []
_CHARACTERS_AN_OBJECT = 10_000


class TooLargeError(Exception):
    """Its argument says how."""


def require_bounded(file: BinaryIO) -> None:
    """Read one pickle from `file`. Each object is kept only as the list of those in it."""
    stack: list[Any] = []
    memo: dict[Any, Any] = {}
    built = []  # some are never reachable from the result, but have been hashed all the same
    for count, (opcode, argument, _) in enumerate(pickletools.genops(file)):
        name = opcode.name
        if count > limits.PICKLE_OBJECTS:
            raise TooLargeError(f"it has over {limits.PICKLE_OBJECTS:,} objects")
        if name.endswith("PUT") or name == "MEMOIZE":
            if (index := len(memo) if argument is None else argument) > count + 1:
                raise ValueError("an index for which the loader would reserve gigabytes")
            memo[index] = stack[-1]
        elif name.endswith("GET") or name == "DUP":
            stack.append(stack[-1] if name == "DUP" else memo[argument])
        elif name == "MARK":
            stack.append(_MARK)
        elif isinstance(argument, str | bytes) and "bytearray" in str(argument[-9:]):
            raise TooLargeError("it asks for memory that it does not fill")
        else:
            parts = _pop_arguments(stack, opcode)
            if name in _FILLERS:
                parts[0].extend(parts[1:])
                stack.append(parts[0])
            elif opcode.stack_after:
                text = argument if isinstance(argument, str | bytes) else ""
                built.append(parts + [[]] * (len(text) // _CHARACTERS_AN_OBJECT))
                stack.append(built[-1])
    sizes: dict[int, tuple[int, int]] = {}
    for node in built:
        _measure(node, sizes, 0)


def _pop_arguments(stack: list[Any], opcode: Any) -> list[Any]:
    wanted, parts = opcode.stack_before, []
    if pickletools.markobject in wanted:
        wanted = wanted[: wanted.index(pickletools.markobject)]
        while (top := stack.pop()) is not _MARK:
            parts.append(top)
    return [*parts, *(stack.pop() for _ in wanted)][::-1]


def _measure(node: list[Any], sizes: dict[int, tuple[int, int]], level: int) -> tuple[int, int]:
    """The number of objects and of levels. A pickle spends about five on each of a model's."""
    if id(node) not in sizes and level <= 3 * limits.NESTING:
        sizes[id(node)] = 1, 0  # for a reference to itself, which Python handles
        inner = [_measure(part, sizes, level + 1) for part in node]
        sizes[id(node)] = 1 + sum(n for n, _ in inner), 1 + max((d for _, d in inner), default=0)
    count, depth = sizes.get(id(node), (0, level))
    if depth > 3 * limits.NESTING:
        raise TooLargeError("it is nested too deeply")
    if count > limits.PICKLE_OBJECTS:
        raise TooLargeError(f"it expands to over {limits.PICKLE_OBJECTS:,} objects")
    return count, depth
