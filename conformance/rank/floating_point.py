"""Keeping the library's floating-point mode apart from ours.

A library may turn on flush-to-zero or change the rounding mode, when it is imported or in any call. The
reference is computed in the same threads and must not change with it. So each side keeps its own mode.
"""

import ctypes
import threading

# PyDLL keeps the interpreter lock, which these short calls have no need to give up.
_C = ctypes.PyDLL(None)
_Mode = ctypes.c_char * 128


class _Modes(threading.local):
    #: Taken when this module is imported, which is before any library is.
    _ours = _Mode()
    _C.fegetenv(_ours)
    #: The library's mode in the main thread, which a new thread would have inherited.
    _main = _Mode.from_buffer_copy(_ours)

    def __init__(self) -> None:
        main = threading.current_thread() is threading.main_thread()
        self._theirs = self._main if main else _Mode.from_buffer_copy(self._main)

    def enter_library(self) -> None:
        _C.fesetenv(self._theirs)

    def leave_library(self) -> None:
        _C.fegetenv(self._theirs)
        _C.fesetenv(self._ours)


FLOATING_POINT = _Modes()
