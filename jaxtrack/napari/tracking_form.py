"""The form that selects the layers to track, and the options."""

from typing import Any

from napari import Viewer
from napari.layers import Image, Labels, Layer, Points
from qtpy.QtCore import QSignalBlocker, Signal
from qtpy.QtWidgets import QCheckBox, QComboBox, QFormLayout, QHBoxLayout, QSpinBox, QWidget

from jaxtrack.napari.decision_panel import create_button
from jaxtrack.napari.layers import ROLE_KEY, SESSION_KEY


class TrackingForm(QWidget):
    """Emits `source_changed` when another layer is chosen for tracking."""

    source_changed = Signal()

    def __init__(self, viewer: Viewer) -> None:
        super().__init__()
        self.viewer = viewer
        self.source_box, self.image_box = QComboBox(), QComboBox()
        self.image_box.setToolTip("The intensity images, which help to find divisions and to split masks.")
        self.checkboxes = {"divisions": QCheckBox("divisions"), "repair": QCheckBox("repair masks")}
        self.gap_box = QSpinBox(suffix=" frames", value=3, maximum=100)
        self.gap_box.setToolTip("The most frames in a row that a cell may be missing from.")
        self.track_button = create_button("Track")
        options = QHBoxLayout()
        for checkbox in self.checkboxes.values():
            checkbox.setChecked(True)
            options.addWidget(checkbox)
        layout = QFormLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addRow("Cells", self.source_box)
        layout.addRow("Images", self.image_box)
        layout.addRow("Max gap", self.gap_box)
        layout.addRow(options)
        layout.addRow(self.track_button)
        self.source_box.currentIndexChanged.connect(self.source_changed)
        for event in (
            viewer.layers.events.inserted,
            viewer.layers.events.removed,
            viewer.layers.events.renamed,
        ):
            event.connect(self._list_layers)
        self._list_layers()

    def _list_layers(self, event: Any = None) -> None:
        """Keep the chosen layers. A new layer is chosen if nothing was, or if it is a saved review."""
        source, image = self.get_source_layer(), self.get_image_layer()
        new_layer = event.value if event is not None and event.type == "inserted" else None
        sources = [
            each
            for each in self.viewer.layers
            if isinstance(each, Labels | Points) and ROLE_KEY not in each.metadata
        ]
        images = [each for each in self.viewer.layers if isinstance(each, Image) and each.ndim > 2]
        is_review = new_layer is not None and SESSION_KEY in new_layer.metadata
        _fill_box(self.source_box, sources, new_layer if is_review else source)
        if image is None and images and (event is None or new_layer in images):
            image = images[-1]
        _fill_box(self.image_box, [None, *images], image)
        self.track_button.setEnabled(bool(sources))
        if self.get_source_layer() != source:
            self.source_changed.emit()

    def get_source_layer(self) -> Labels | Points | None:
        return self.source_box.currentData()

    def get_image_layer(self) -> Image | None:
        return self.image_box.currentData()

    def get_options(self) -> dict[str, Any]:
        """The arguments of `track`."""
        return {name: box.isChecked() for name, box in self.checkboxes.items()} | {
            "max_gap": self.gap_box.value()
        }

    def set_options(self, options: dict[str, Any]) -> None:
        for name, checkbox in self.checkboxes.items():
            checkbox.setChecked(options.get(name, True))
        self.gap_box.setValue(options.get("max_gap", self.gap_box.value()))

    def set_tracked(self, is_tracked: bool) -> None:
        self.track_button.setText("Track again, with painted edits and pins" if is_tracked else "Track")


def _fill_box(box: QComboBox, layers: list[Any], selected: Layer | None) -> None:
    with QSignalBlocker(box):
        box.clear()
        for layer in layers:
            box.addItem("none" if layer is None else layer.name, layer)
        box.setCurrentIndex(layers.index(selected) if selected in layers else 0)
