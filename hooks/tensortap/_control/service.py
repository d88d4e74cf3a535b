"""Defines `debugger.service`, through which RL frameworks give each stage a dump of its own.

It is private in msprobe, and has only the members that frameworks are known to use. Setting any
other member raises AttributeError, where accepting it would silently do nothing.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import AbstractContextManager

from tensortap._control.controller import Controller

_Controlling = Callable[[], AbstractContextManager[Controller]]


class ServiceConfig:
    __slots__ = ("_controlling",)

    def __init__(self, controlling: _Controlling) -> None:
        self._controlling = controlling

    @property
    def dump_path(self) -> str:
        """The folder for the dump. A new value takes effect at the next start()."""
        with self._controlling() as controller:
            return controller.wanted_config.dump_path

    @dump_path.setter
    def dump_path(self, path: str | os.PathLike[str]) -> None:
        with self._controlling() as controller:
            controller.wanted_config.choose_dump_path(path)


class Service:
    __slots__ = ("_config", "_controlling")

    def __init__(self, controlling: _Controlling) -> None:
        self._controlling = controlling
        self._config = ServiceConfig(controlling)

    @property
    def config(self) -> ServiceConfig:
        return self._config

    @property
    def current_iter(self) -> int:
        """The current step's number."""
        with self._controlling() as controller:
            return controller.current_step

    @property
    def should_stop_service(self) -> bool:
        """Whether the config selects neither this step nor any later one."""
        with self._controlling() as controller:
            return not controller.has_steps_to_record

    @property
    def first_start(self) -> bool:
        """Whether no start() has begun to record since this was last set to True.

        msprobe needs it to be set before each new model. Here, setting it changes nothing else.
        """
        with self._controlling() as controller:
            return controller.is_before_first_start

    @first_start.setter
    def first_start(self, value: bool) -> None:
        with self._controlling() as controller:
            controller.is_before_first_start = value

    def reset_status(self) -> None:
        """End the stage: finish its files, and number calls from 0 again. The step stays."""
        with self._controlling() as controller:
            controller.set_step(controller.current_step)

    _reset_status = reset_status
