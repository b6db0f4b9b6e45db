"""Showing a review in the viewer: the result's layers, and the markers and camera for a decision."""

from typing import Any

import numpy as np
from napari import Viewer
from napari.layers import Labels, Layer, Points

from jaxtrack.napari import layers
from jaxtrack.review.choices import Decision
from jaxtrack.review.session import ReviewState

FOCUS_COLOR, PARENT_COLOR, RELATED_COLOR, ALTERNATIVE_COLOR = "#F0E442", "#FFFFFF", "#56B4E9", "#FF9BD2"
WINDOW_MARGIN = 2.2
"""The view's half width, relative to the radius of a decision."""


class ReviewDisplay:
    """The derived layers of `source`, the tracked layer. They share its time scale, translation and units."""

    def __init__(self, viewer: Viewer, source: Labels | Points) -> None:
        self.viewer, self.source = viewer, source
        self.coordinates = np.zeros((0, source.ndim))

    def find_layer(self, role: str) -> Any:
        source_id = self.source.unique_id
        return next(
            (
                each
                for each in self.viewer.layers
                if each.metadata.get(layers.ROLE_KEY) == role
                and each.metadata.get("source", source_id) == source_id
            ),
            None,
        )

    def _add_layer(self, data: Any, options: dict[str, Any], kind: str, axes: slice = slice(None)) -> Layer:
        scale = (self.source.scale[0], *options.get("scale", [1] * self.source.ndim)[1:])
        transform = {
            "scale": scale[axes],
            "translate": self.source.translate[axes],
            "units": self.source.units[axes],
        }
        options["metadata"]["source"] = self.source.unique_id
        selection = list(self.viewer.layers.selection)
        layer = getattr(self.viewer, f"add_{kind}")(data, **options | transform)
        self.viewer.layers.selection = [each for each in selection if each in self.viewer.layers]
        return layer

    def show_state(self, state: ReviewState) -> None:
        """Create or update the tracks and the repaired labels."""
        self.coordinates = layers.get_coordinates(state.table)
        if isinstance(self.source, Labels) and state.result is not None:
            data, options, kind = layers.create_repaired_layer(state.result.repaired)
            if layer := self.find_layer("repaired"):
                layer.data = data
            else:
                layer = self._add_layer(data, options, kind)
                layer.contour, self.source.opacity = 1, 0.15
            layer.editable = False
        data, options, kind = layers.create_tracks_layer(state.table)
        if layer := self.find_layer("tracks"):
            layer.data = data
            layer.features, layer.graph = options["features"], options["graph"]
        else:
            self._add_layer(data, options, kind)

    def show_decision(self, state: ReviewState, decision: Decision | None) -> None:
        """Centre the view on `decision`, and mark its cells. The markers stay in every frame."""
        layer = self.find_layer("decision")
        if layer is None:
            options = {"name": "decision", "ndim": 2, "metadata": {layers.ROLE_KEY: "decision"}}
            layer = self._add_layer(None, options, "points", slice(-2, None))
        layer.visible = decision is not None
        if decision is None:
            return
        marks = [
            (decision.row, "cell", FOCUS_COLOR),
            (state.builder.parent[decision.row], "parent", PARENT_COLOR),
        ]
        marks += [
            (row, "sister" if decision.kind == "division" else "whole", RELATED_COLOR)
            for row in decision.related_rows
        ]
        marks += [(choice.marked_row, choice.key, ALTERNATIVE_COLOR) for choice in decision.choices]
        rows, texts, colors = map(list, zip(*(mark for mark in marks if mark[0] >= 0), strict=True))
        layer.text = None  # The old texts do not match the new number of points.
        layer.data = self.coordinates[rows, -2:]
        layer.selected_data, layer.editable = set(), False
        layer.size, layer.face_color, layer.border_color = 0.08 * decision.radius, colors, "black"
        layer.text = {
            "string": texts,
            "color": colors,
            "size": 11,
            "translation": [-0.15 * decision.radius, 0],
        }
        position = self._to_world(self.coordinates[decision.row])
        self.viewer.dims.set_point(range(-self.source.ndim, -2), position[:-2])
        camera = self.viewer.scene.camera
        camera.center = position[-self.viewer.dims.ndisplay :]
        camera.zoom = min(self.viewer.canvas.size) / (2 * WINDOW_MARGIN * decision.radius)

    def get_time(self) -> float:
        """The index of the displayed frame."""
        return (self.viewer.dims.point[-self.source.ndim] - self.source.translate[0]) / self.source.scale[0]

    def show_time(self, index: float) -> None:
        self.viewer.dims.set_point(-self.source.ndim, index * self.source.scale[0] + self.source.translate[0])

    def _to_world(self, coordinates: np.ndarray) -> np.ndarray:
        return coordinates * [self.source.scale[0], *[1] * (self.source.ndim - 1)] + self.source.translate

    def find_row(self, state: ReviewState, position: tuple[float, ...]) -> int | None:
        """The cell at a world `position` in the displayed frame, or None if there is none within its radius."""
        offsets = self._to_world(self.coordinates) - position[-self.source.ndim :]
        distance = np.linalg.norm(offsets[:, 1:], axis=1) / state.builder.radius
        distance[np.abs(offsets[:, 0]) > self.source.scale[0] / 2] = np.inf
        return int(distance.argmin()) if distance.min() <= 1.5 else None
