"""tensortap: a precision debugger for deep-learning training.

Import the part for your framework, such as `tensortap.pytorch`. This module imports none.
"""

from tensortap import _interpreter  # noqa: F401
from tensortap._errors import ConfigError, UsageError
from tensortap._native import VERSION

__all__ = ["ConfigError", "UsageError", "__version__"]

__version__: str = VERSION
