"""Failures that need no traceback."""

import traceback


class ExplainedError(Exception):
    """The message gives the cause in full."""


class ClusterError(ExplainedError):
    """The job cannot go on."""


class ReportedByFirstRankError(Exception):
    """Rank 0 has been told the cause and reports it, so this rank ends in silence."""


def described(error: Exception) -> str:
    """What to tell the user: the message of an expected failure, and with any other its traceback."""
    if isinstance(error, ExplainedError):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return f"{type(error).__name__}: {error}\n{''.join(traceback.format_exception(error)).rstrip()}"
