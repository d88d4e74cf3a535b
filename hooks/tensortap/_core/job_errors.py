"""Tells the job's own errors from ours. hooks/native/cpython/job_error.h says why they can reach us."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

_MARK = "_belongs_to_the_job"


def is_marked(error: BaseException) -> bool:
    return hasattr(error, _MARK)


@contextlib.contextmanager
def waiting_for_device() -> Iterator[None]:
    """Mark an error of the body as the job's.

    A wait reports the failure of any work that was queued before it, whoever queued that.
    """
    try:
        yield
    except RuntimeError as error:
        setattr(error, _MARK, True)
        raise
