"""Running one task at a time in a worker thread, with progress and cancellation."""

import threading
from collections.abc import Callable
from typing import Any

from napari.qt.threading import create_worker
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QHBoxLayout, QProgressBar, QPushButton, QWidget


class TaskCancelledError(Exception):
    """Raised in the worker thread at the next report of progress after the user cancels."""


class TaskRunner(QWidget):
    """A progress bar with a cancel button, visible while a task runs. Its signals arrive on the GUI thread."""

    progressed = Signal(float)
    running_changed = Signal(bool)
    failed = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.bar, self.cancel_button = QProgressBar(), QPushButton("Cancel")
        self.is_running, self._cancellation = False, threading.Event()
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.bar)
        layout.addWidget(self.cancel_button)
        self.cancel_button.clicked.connect(lambda: self._cancellation.set())
        self.progressed.connect(self._show_progress)
        self.hide()

    def start_task(
        self, task: Callable[[Callable[[float], None]], Any], on_result: Callable[[Any], None]
    ) -> None:
        """Run `task(progress)`, then call `on_result` with its return value, or emit `failed`."""

        def handle_result(value: Any) -> None:
            self._set_running(False)
            on_result(value)

        def handle_error(error: Exception) -> None:
            self._set_running(False)
            self.failed.emit(error)

        self._cancellation.clear()
        self.bar.setRange(0, 0)
        self._set_running(True)
        create_worker(
            lambda: task(self._report_progress), _connect={"returned": handle_result, "errored": handle_error}
        )

    def _report_progress(self, fraction: float) -> None:
        if self._cancellation.is_set():
            raise TaskCancelledError
        self.progressed.emit(fraction)

    def _show_progress(self, fraction: float) -> None:
        self.bar.setRange(0, 100)
        self.bar.setValue(round(100 * fraction))

    def _set_running(self, is_running: bool) -> None:
        self.is_running = is_running
        self.setVisible(is_running)
        self.running_changed.emit(is_running)
