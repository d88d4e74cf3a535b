"""Tells the job's own errors from ours.

hooks/native/cpython/job_error.h says why the job's errors can reach our code.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

_MARK = "_belongs_to_the_job"


def is_marked(error: BaseException) -> bool:
    return hasattr(error, _MARK)


@contextlib.contextmanager
def waiting_for_device() -> Iterator[None]:
    """Mark any error that the `with` block raises as the job's own.

    A wait reports the failure of any work that was queued before it, whoever queued that work.
    """
    try:
        yield
    except RuntimeError as error:
        setattr(error, _MARK, True)
        raise
