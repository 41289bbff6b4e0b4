"""Words a parser's error, and adds the likely fix."""

import re

_CHARACTERS_SEARCHED = 1 << 20
_SLIPS = (
    ("YAML JSON TOML", r"^```", "remove the lines with ```"),
    ("YAML JSON TOML", "\xa0", "it has no-break spaces, so retype those as plain ones"),
    ("YAML JSON TOML", "[\u201c\u201d]", "it has curly quotes, so retype those as straight ones"),
    ("YAML", r"^ *+\t", "indent with spaces, not tabs"),
    ("JSON", r"^[ \t]*+(//|#|/\*)", "JSON has no comments, so remove them"),
    ("JSON", r",\s*+[\]}]", "remove the comma after a last item"),
)
"""What a parser's own message does not name: the formats, the sign of it, and the fix."""


def not_valid(language: str, error: object, text: str | bytes) -> str:
    if "int_max_str" in str(error):
        return f"is not valid {language}: a number has too many digits"
    start = text[:_CHARACTERS_SEARCHED] if isinstance(text, str) else ""
    fixes = [
        fix
        for languages, sign, fix in _SLIPS
        if language in languages and re.search(sign, start, re.MULTILINE)
    ]
    cause = str(error).partition("\n")[0][:300]
    return "; ".join([f"is not valid {language}: {cause}", *fixes])
