"""The one exception that users are meant to see, and the one that ends a run on request."""


class NarmError(Exception):
    """A problem that the user can fix. The message names the cause and the cure; it is never retried."""


class Stopped(BaseException):
    """Training has ended early because it was asked to. Like KeyboardInterrupt, it is not an error to catch."""
