"""The escaping that makes untrusted text safe to print on a terminal."""


def plain(text: str) -> str:
    """One line that a terminal shows as it is: control characters are spelt out, not obeyed."""
    line = " ".join(text.split())
    if line.isprintable():
        return line
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in line)
