"""Keeps users' text from breaking the line or terminal that it is written to."""


def escape_character(character: str) -> str:
    code = ord(character)
    if code < 0x100:
        return f"\\x{code:02x}"
    return f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"


def printable(text: str) -> str:
    """Write line breaks, terminal controls and other invisible characters as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else escape_character(c) for c in text)


def encodable(text: str) -> str:
    """Escape lone surrogates, one of which would fail a whole scrape or export."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()
