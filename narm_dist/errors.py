"""The exceptions that users are meant to see, and the one that ends a run on request."""


class NarmError(Exception):
    """A problem that the user can fix. The message names the cause and the cure; it is never retried."""


class Refused(NarmError):
    """`narm publish` found the new model wanting, and the live one stays."""


class Stopped(BaseException):
    """Training has ended early because it was asked to. Like KeyboardInterrupt, it is not an error to catch."""
