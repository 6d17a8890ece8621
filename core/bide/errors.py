"""The root of the errors that bide explains to its user."""


class BideError(Exception):
    """A fault with a cause that the user can mend. Commands print it as one line and exit 2."""


def first_cause(error: BaseException) -> BaseException:
    """The error that brought a task group down, from within the groups that wrap it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
