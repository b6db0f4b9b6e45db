"""The dock widget: track a layer, review the result, correct it and save it."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import napari
import numpy as np
from qtpy import QtWidgets
from qtpy.QtCore import Qt
from qtpy.QtGui import QKeyEvent, QKeySequence

from jaxtrack.errors import InputError
from jaxtrack.napari.decision_panel import DecisionPanel, create_button, create_label
from jaxtrack.napari.display import ReviewDisplay
from jaxtrack.napari.layers import SESSION_KEY
from jaxtrack.napari.tracking import has_untracked_edits, track_layer, undo_correction
from jaxtrack.napari.tracking_form import TrackingForm
from jaxtrack.napari.tree import TreeCanvas
from jaxtrack.napari.worker import TaskCancelledError, TaskRunner
from jaxtrack.review.choices import Pin
from jaxtrack.review.session import ReviewSession
from jaxtrack.review.storage import save_session
from jaxtrack.review.summary import count_events, describe_quality

HINT = "Open masks or detections, choose their layer above, and press Track."
MAX_CLICK_TRAVEL = 4
"""In screen pixels; a longer movement is a drag."""


class ReviewWidget(QtWidgets.QWidget):
    """Each tracked layer keeps its session in its metadata, so the user can switch between layers."""

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        self.viewer, self.path = napari_viewer, "lineage.csv"
        self.display: ReviewDisplay | None = None
        self.form, self.runner = TrackingForm(napari_viewer), TaskRunner()
        self.panel, self.tree = DecisionPanel(), TreeCanvas()
        self.status_label = create_label(HINT)
        self.select_button = create_button(
            "C  Select a cell", "Then click any cell in the viewer to correct it."
        )
        self.parent_button = create_button(
            "P  Pick its parent", "Then click the true parent in an earlier frame."
        )
        self.undo_button, self.save_button = create_button("U  Undo"), create_button("Save…")
        self.review_box = QtWidgets.QWidget()
        self._lay_out()
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)

        self.form.track_button.clicked.connect(lambda: self._track_source())
        self.form.source_changed.connect(self._attach_layer)
        self.runner.running_changed.connect(self._set_busy)
        self.runner.failed.connect(self._show_error)
        self.panel.decision_changed.connect(self._show_decision)
        self.panel.choice_made.connect(self._apply_pins)
        self.tree.row_clicked.connect(self.panel.select_row)
        self.select_button.toggled.connect(
            lambda is_checked: self._start_picking(is_checked, self.parent_button)
        )
        self.parent_button.toggled.connect(
            lambda is_checked: self._start_picking(is_checked, self.select_button)
        )
        self.undo_button.clicked.connect(self._undo_correction)
        self.save_button.clicked.connect(self._ask_for_path)
        self._attach_layer()

    def _lay_out(self) -> None:
        grid = QtWidgets.QGridLayout(self.review_box)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.addWidget(self.panel, 0, 0, 1, 2)
        for index, button in enumerate(
            [self.select_button, self.parent_button, self.undo_button, self.save_button]
        ):
            button.setCheckable(index < 2)
            grid.addWidget(button, 1 + index // 2, index % 2)
        grid.addWidget(self.tree, 3, 0, 1, 2)
        grid.setRowStretch(3, 1)
        layout = QtWidgets.QVBoxLayout(self)
        for widget in (self.form, self.runner, self.status_label):
            layout.addWidget(widget)
        layout.addWidget(self.review_box, stretch=100)
        layout.addStretch(1)

    @property
    def session(self) -> ReviewSession | None:
        return None if self.display is None else self.display.source.metadata.get(SESSION_KEY)

    def _attach_layer(self) -> None:
        layer = self.form.get_source_layer()
        self.display = None if layer is None else ReviewDisplay(self.viewer, layer)
        self.select_button.setChecked(False)
        self.parent_button.setChecked(False)
        if self.session is not None:
            self.form.set_options(self.session.state.options)
        self._show_session()

    def _show_session(self, message: str = "") -> None:
        session = self.session
        self.review_box.setVisible(session is not None)
        self.form.set_tracked(session is not None)
        if session is None or self.display is None:
            self.status_label.setText(HINT)
            return
        self._show_summary(message)
        self.display.show_state(session.state)
        self.panel.show_state(session.state)

    def _show_summary(self, message: str) -> None:
        assert self.session is not None
        state, counts = self.session.state, count_events(self.session.state.table)
        names = ["tracks", "divisions", "left the field", "lost inside the field"]
        summary = ", ".join(f"{counts.get(name, 0):,} {name}" for name in names)
        self.status_label.setText(f"{summary}. Pins: {len(state.pins)}. {message}")
        self.status_label.setToolTip("\n".join(describe_quality(state.table)))
        self.undo_button.setEnabled(len(self.session.history) > 1)
        self.setFocus()

    def _show_decision(self) -> None:
        assert self.session is not None and self.display is not None
        state, decision = self.session.state, self.panel.decision
        self.parent_button.setChecked(False)
        self.parent_button.setEnabled(decision is not None)
        self.display.show_decision(state, decision)
        self.tree.show_lineage(state.table, None if decision is None else decision.row)

    def _set_busy(self, is_running: bool) -> None:
        self.form.setEnabled(not is_running)
        self.review_box.setEnabled(not is_running)

    def _show_error(self, error: Exception) -> None:
        if isinstance(error, TaskCancelledError):
            self.status_label.setText("Cancelled; nothing was changed.")
            return
        self.status_label.setText(f"Nothing was changed: {error}")
        if not isinstance(error, InputError | OSError):
            napari.utils.notifications.notification_manager.receive_error(
                type(error), error, error.__traceback__
            )

    def _track_source(self, then: Callable[[], None] | None = None) -> None:
        """Track the layer as it is now, keeping the pins of an earlier run, and call `then` if that succeeds."""
        assert self.display is not None
        layer, image_layer, options = (
            self.display.source,
            self.form.get_image_layer(),
            self.form.get_options(),
        )

        def finish(dropped_count: int) -> None:
            self._show_session(
                f"Pins dropped with their edited cells: {dropped_count}." if dropped_count else ""
            )
            if then is not None:
                then()

        self.status_label.setText("Tracking…")
        self.runner.start_task(lambda progress: track_layer(layer, image_layer, options, progress), finish)

    def _apply_pins(self, pins: list[Pin]) -> None:
        session, decision = self.session, self.panel.decision
        assert session is not None and decision is not None
        self.runner.start_task(
            lambda progress: session.apply_choice(decision, pins, progress), lambda _: self._show_session()
        )

    def _undo_correction(self) -> None:
        assert self.display is not None
        undo_correction(self.display.source)
        self._show_session()

    def _start_picking(self, is_checked: bool, other_button: QtWidgets.QPushButton) -> None:
        """While a button is checked, a click in the viewer picks a cell. The parent is sought one frame earlier."""
        if is_checked and self.display is not None:
            other_button.setChecked(False)
            self.display.source.mode = "pan_zoom"
            self.viewer.mouse_drag_callbacks.append(self._handle_mouse)
            if other_button is self.select_button:
                self._show_decision_frame(-1)
        elif self._handle_mouse in self.viewer.mouse_drag_callbacks:
            self.viewer.mouse_drag_callbacks.remove(self._handle_mouse)

    def _show_decision_frame(self, offset: int) -> None:
        assert self.display is not None and self.panel.decision is not None
        self.display.show_time(self.display.coordinates[self.panel.decision.row, 0] + offset)

    def _handle_mouse(self, viewer: napari.Viewer, event: Any) -> Iterator[None]:
        position, start = event.position, np.array(event.pos)
        yield
        while event.type == "mouse_move":
            yield
        if np.linalg.norm(event.pos - start) < MAX_CLICK_TRAVEL and not self.runner.is_running:
            self._pick_cell(position)

    def _pick_cell(self, position: tuple[float, ...]) -> None:
        assert self.display is not None and self.session is not None
        state, decision = self.session.state, self.panel.decision
        if (row := self.display.find_row(state, position)) is None:
            return
        if self.select_button.isChecked():
            self.select_button.setChecked(False)
            self.panel.select_row(row)
        elif decision is not None and state.builder.frame[row] < state.builder.frame[decision.row]:
            self.parent_button.setChecked(False)
            self._apply_pins([Pin("link", decision.row, row)])
        else:
            self.status_label.setText("A parent must be in an earlier frame than the cell.")
        self.setFocus()

    def _ask_for_path(self) -> None:
        path, _ = QtWidgets.QFileDialog.getSaveFileName(self, "Save the lineage", self.path, "Table (*.csv)")
        if path:
            self.save_review(path if Path(path).suffix else f"{path}.csv")

    def save_review(self, path: str) -> None:
        """Save the session. Edits of the layer that have not been tracked yet are tracked first."""
        session, self.path = self.session, path
        assert self.display is not None and session is not None
        if has_untracked_edits(self.display.source):
            self._track_source(then=lambda: self.save_review(path))
            return
        self.runner.start_task(
            lambda _: save_session(session, path), lambda _: self._show_summary(f"Saved {Path(path).name}.")
        )

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Press the button that the key names. The horizontal arrows step through the frames."""
        key = QKeySequence(event.key()).toString()
        buttons = {"Up": self.panel.previous_button, "Down": self.panel.next_button, "U": self.undo_button}
        buttons |= {"C": self.select_button, "P": self.parent_button} | self.panel.choice_buttons
        modifiers = Qt.KeyboardModifier.ControlModifier | Qt.KeyboardModifier.AltModifier
        if self.display is None or self.session is None or event.modifiers() & modifiers:
            super().keyPressEvent(event)
        elif key in ("Left", "Right"):
            self.display.show_time(self.display.get_time() + (1 if key == "Right" else -1))
        elif key not in buttons:
            super().keyPressEvent(event)
        elif not event.isAutoRepeat():
            buttons[key].click()
