"""Compilation of band formulas to postfix steps. Python's parser reads the text, which is never executed."""

import ast
import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

from quadrat.core.formatting import format_count, format_suggestion
from quadrat.core.limits import MAX_FORMULA_CHARACTERS

FUNCTIONS = {"abs": 1, "sqrt": 1, "exp": 1, "log": 1, "log10": 1, "min": 2, "max": 2, "where": 3}
"""The argument count of each function."""

_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_CONNECTIVES = {ast.And: "and", ast.Or: "or", ast.BitAnd: "and", ast.BitOr: "or"}
_QUOTED_OR_CONNECTIVE = re.compile(r"""("[^"]*"|'[^']*')|(?<!\.)\b(and|or|not)\b""", re.IGNORECASE)


class FormulaName(NamedTuple):
    """`layer.band`, or an unqualified `layer` or `band`."""

    text: str


class FormulaOperation(NamedTuple):
    symbol: str
    operands: int


FormulaStep = float | FormulaName | FormulaOperation
Formula = tuple[FormulaStep, ...]
"""In postfix order: each operation follows its operands."""


def parse_formula(text: str) -> Formula:
    """Compile `text` to postfix steps. Raise `ValueError` if it is invalid."""
    if len(text) > MAX_FORMULA_CHARACTERS:
        raise ValueError(f"a formula may have {MAX_FORMULA_CHARACTERS:,} characters, but this one has {len(text):,}")
    line = " ".join(text.strip().splitlines())
    line = _QUOTED_OR_CONNECTIVE.sub(lambda match: match[1] or match[2].lower(), line)
    if "#" in _QUOTED_OR_CONNECTIVE.sub("", line):
        raise ValueError(f"a formula can hold no comment, but '{line}' has a #")
    try:
        formula = tuple(_compile_node(ast.parse(line, mode="eval").body))
    except SyntaxError:
        raise ValueError(
            f"cannot read '{line}'. Write it like (s2.nir - s2.red) / 2 > 0.5, with == for equality "
            'and layer["band 1"] for a band whose name is not one plain word'
        ) from None
    except RecursionError, MemoryError:
        raise ValueError("the formula is nested too deeply. Split it over several features") from None
    if not list_formula_names(formula):
        raise ValueError(f"'{line}' reads no band. Name one, as in s2.red")
    return formula


def list_formula_names(formula: Formula) -> list[str]:
    return list(dict.fromkeys(step.text for step in formula if isinstance(step, FormulaName)))


def _compile_node(node: ast.expr) -> Iterator[FormulaStep]:
    match node:
        case ast.Constant(int() | float() as number) if abs(number) <= sys.float_info.max:
            yield float(number)
        case ast.Name(name):
            yield FormulaName(name)
        case ast.Attribute(ast.Name(layer), band) | ast.Subscript(ast.Name(layer), ast.Constant(str() as band)):
            yield FormulaName(f"{layer}.{band}")
        case ast.UnaryOp(ast.UAdd(), operand):
            yield from _compile_node(operand)
        case ast.UnaryOp(ast.USub() | ast.Not() as sign, operand):
            yield from _compile_operation("negative" if isinstance(sign, ast.USub) else "not", operand)
        case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
            yield from _compile_operation(_ARITHMETIC[type(operator)], left, right)
        case ast.BinOp(left, ast.BitAnd() | ast.BitOr() as operator, right) if _is_condition(node):
            yield from _compile_operation(_CONNECTIVES[type(operator)], left, right)
        case ast.BoolOp(connective, conditions):
            for condition in conditions:
                yield from _compile_node(condition)
            yield from [FormulaOperation(_CONNECTIVES[type(connective)], 2)] * (len(conditions) - 1)
        case ast.Compare(left, operators, rights) if all(type(operator) in _COMPARISONS for operator in operators):
            for lower, comparison, upper in zip([left, *rights], operators, rights, strict=False):
                yield from _compile_operation(_COMPARISONS[type(comparison)], lower, upper)
            yield from [FormulaOperation("and", 2)] * (len(operators) - 1)
        case ast.Call(ast.Name(name), arguments, []):
            yield from _compile_operation(_validate_function_call(name, len(arguments)), *arguments)
        case _:
            raise ValueError(f"'{ast.unparse(node)}' is not allowed in a formula. {_get_syntax_hint(node)}")


def _compile_operation(symbol: str, *operands: ast.expr) -> Iterator[FormulaStep]:
    for operand in operands:
        yield from _compile_node(operand)
    yield FormulaOperation(symbol, len(operands))


def _is_condition(node: ast.expr) -> bool:
    """Return whether `node` is boolean. `&` and `|` bind tighter than `>`, so their operands need parentheses."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd | ast.BitOr):
        return _is_condition(node.left) and _is_condition(node.right)
    return isinstance(node, ast.Compare | ast.BoolOp)


def _validate_function_call(raw_name: str, argument_count: int) -> str:
    name = raw_name.lower()
    if name not in FUNCTIONS:
        raise ValueError(f"there is no function '{raw_name}'. {format_suggestion(raw_name, FUNCTIONS)}")
    if argument_count != FUNCTIONS[name]:
        raise ValueError(f"{name} takes {format_count(FUNCTIONS[name], 'argument')}, but got {argument_count}")
    return name


def _get_syntax_hint(node: ast.expr) -> str:
    match node:
        case ast.BinOp(op=ast.BitXor()):
            return "Write a power as **"
        case ast.BinOp(op=ast.BitAnd() | ast.BitOr()) | ast.UnaryOp(op=ast.Invert()):
            return "Join conditions with and, or, not"
        case ast.Tuple():
            return "Write decimals with a point, as in 0.5"
    return f"Use numbers, bands, + - * / **, comparisons, and, or, not, and the functions {', '.join(FUNCTIONS)}"
