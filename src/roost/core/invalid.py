"""Says in plain words what is wrong with a value that a caller sent."""

from collections.abc import Mapping
from typing import Any

# By pydantic's type of error. The braces take that error's context.
RULES = {
    "missing": "is required",
    "extra_forbidden": "is not a known field",
    "string_type": "must be text",
    "string_unicode": "must be valid Unicode",
    "string_too_short": "must have at least {min_length:,} characters",
    "string_too_long": "may have {max_length:,} characters at most",
    "too_short": "must have at least {min_length:,} entries",
    "too_long": "may have {max_length:,} entries at most",
    "greater_than": "must be more than {gt:,.15g}",
    "greater_than_equal": "must be {ge:,.15g} or more",
    "less_than": "must be less than {lt:,.15g}",
    "less_than_equal": "must be {le:,.15g} or less",
    "literal_error": "must be {expected}",
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "must be a whole number"),
    **dict.fromkeys(("float_type", "float_parsing", "finite_number"), "must be a number"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "must be true or false"),
    **dict.fromkeys(("list_type", "tuple_type"), "must be a list"),
    **dict.fromkeys(("dict_type", "model_type", "model_attributes_type"), "must be an object"),
}
# The patterns of what people type. Others are of ids and cursors, which Roost hands out.
PATTERNS = {
    r"^[a-z0-9][a-z0-9._@-]{0,62}$": (
        "must have up to 63 lower-case letters, digits and . _ @ -, with a letter or a digit first"
    ),
    r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$": (
        "must have up to 64 letters, digits and . _ -, with a letter or a digit first"
    ),
    r"^[A-Za-z_][A-Za-z0-9_]*$": "must have only letters, digits and _, with no digit first",
    r"^[A-Za-z0-9-]{1,64}$": "must have up to 64 letters, digits and hyphens",
    r"^\w[[:graph:]]{0,199}$": "must be one word, with a letter or a digit first",
    r"^[ -~]*$": "must be one line of ASCII characters",
    r"\S": "must not be empty",
}


def rule(problem: Mapping[str, Any]) -> str:
    """Gives the words that follow a field's name, for one of pydantic's errors."""
    kind, context = problem["type"], problem.get("ctx", {})
    if kind == "string_pattern_mismatch":
        return PATTERNS.get(context["pattern"], "is not in the right form")
    if context.get("min_length") == 1:
        return "must not be empty"
    if kind in RULES:
        return RULES[kind].format(**context)
    return str(problem["msg"]).removeprefix("Value error, ").replace("Input should", "must")


def sentence(words: str) -> str:
    """Makes a rule stand alone, beside its field."""
    if words.startswith(("is ", "must ", "may ")):
        words = f"This {words}"
    return words[:1].upper() + words[1:] + ("" if words.endswith((".", "?")) else ".")
