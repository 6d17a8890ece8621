"""The root of the errors that bide explains to its user."""


class BideError(Exception):
    """A fault with a cause that the user can mend. Commands print it as one line and exit 2."""
