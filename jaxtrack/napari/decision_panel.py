"""The panel that steps through the queue or the divisions, and offers a decision's choices."""

import numpy as np
from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QComboBox, QGridLayout, QLabel, QPushButton, QVBoxLayout, QWidget

from jaxtrack.review.choices import Decision
from jaxtrack.review.session import ReviewState


def create_label(text: str = "") -> QLabel:
    """A label that wraps, and never interprets a user's text as markup."""
    label = QLabel(text)
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(True)
    return label


def create_button(text: str, tooltip: str = "") -> QPushButton:
    """A button that leaves the keyboard focus with the plugin's widget."""
    button = QPushButton(text)
    button.setToolTip(tooltip)
    button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    return button


class DecisionPanel(QWidget):
    """Emits `decision_changed` when `decision` changes, and `choice_made` with the pins of a choice."""

    decision_changed = Signal()
    choice_made = Signal(list)

    def __init__(self) -> None:
        super().__init__()
        self.state: ReviewState | None = None
        self.decision: Decision | None = None
        self.index = 0
        self.list_box = QComboBox()
        self.list_box.addItems(["To check", "Divisions"])
        self.list_box.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.previous_button, self.next_button = create_button("↑ Previous"), create_button("↓ Next")
        self.question_label, self.position_label = create_label(), create_label()
        self.question_label.setStyleSheet("font-weight: bold")
        self.choice_buttons: dict[str, QPushButton] = {}
        self.choice_layout = QVBoxLayout()
        self.choice_layout.setSpacing(2)
        layout = QGridLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        for column, widget in enumerate([self.list_box, self.previous_button, self.next_button]):
            layout.addWidget(widget, 0, column)
        layout.addWidget(self.position_label, 1, 0, 1, 3)
        layout.addWidget(self.question_label, 2, 0, 1, 3)
        layout.addLayout(self.choice_layout, 3, 0, 1, 3)
        self.list_box.currentIndexChanged.connect(lambda: self.select_entry(0))
        self.previous_button.clicked.connect(lambda: self.select_entry(self.index - 1))
        self.next_button.clicked.connect(lambda: self.select_entry(self.index + 1))

    def show_state(self, state: ReviewState) -> None:
        """Show the next decision of `state`. An answered entry leaves the queue, but a division stays in its list."""
        previous, self.state = self.decision, state
        self.select_entry(self.index)
        if self.list_box.currentIndex() and previous and self.decision and previous.row == self.decision.row:
            self.select_entry(self.index + 1)

    def select_entry(self, index: int) -> None:
        if self.state is None:
            return
        builder, queue = self.state.builder, self.state.queue
        if self.list_box.currentIndex():
            entries = [(cell_id,) for cell_id in builder.ids[builder.list_daughters()]]
        else:
            entries = queue[["id", "kind", "probability"]].to_numpy(dtype=object).tolist()
        self.index = max(0, min(index, len(entries) - 1))
        decision = builder.build_decision(*entries[self.index]) if entries else None
        self._show_decision(
            decision, f"{self.index + 1} of {len(entries)}" if entries else "This list is empty."
        )

    def select_row(self, row: int) -> None:
        """Ask about any cell."""
        assert self.state is not None
        self._show_decision(self.state.builder.build_decision(self.state.builder.ids[row]), "Selected cell")

    def _show_decision(self, decision: Decision | None, position: str) -> None:
        self.decision = decision
        is_scored = decision is not None and not np.isnan(decision.probability)
        self.position_label.setText(
            f"{position} · {int(100 * decision.probability)}% sure" if decision and is_scored else position
        )
        self.question_label.setText(decision.question if decision else "")
        for button in self.choice_buttons.values():
            button.hide()
            button.deleteLater()
        self.choice_buttons = {}
        for choice in decision.choices if decision else []:
            button = self.choice_buttons[choice.key] = create_button(
                f"{choice.key}    {choice.label}".replace("&", "&&")
            )
            button.setStyleSheet("text-align: left")
            button.clicked.connect(lambda _=False, pins=choice.pins: self.choice_made.emit(pins))
            self.choice_layout.addWidget(button)
        self.decision_changed.emit()
