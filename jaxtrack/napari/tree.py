"""The lineage tree of the selected cell, linked to the viewer."""

import numpy as np
import pandas as pd
from matplotlib.backend_bases import MouseEvent
from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg
from matplotlib.figure import Figure
from qtpy.QtCore import Signal

from jaxtrack import plot
from jaxtrack.lineage.families import time_column
from jaxtrack.lineage.status import is_real_cell
from jaxtrack.plot import style
from jaxtrack.review.geometry import compute_row_heights


class TreeCanvas(FigureCanvasQTAgg):
    """Emits `row_clicked` with the position in the table of the cell nearest to a click."""

    row_clicked = Signal(int)

    def __init__(self) -> None:
        super().__init__(Figure(figsize=(3, 1.8), layout="constrained"))
        self.setMinimumHeight(150)
        self.rows, self.points = np.zeros(0, dtype=int), np.zeros((0, 2))
        self.mpl_connect("button_press_event", self._handle_click)

    def show_lineage(self, table: pd.DataFrame, row: int | None) -> None:
        """Draw the lineage of the cell in `row` and mark the cell; with None, draw the largest lineage."""
        self.figure.clear()
        is_real = is_real_cell(table)
        lineage = table["lineage"][is_real].mode().iloc[0] if row is None else table["lineage"].iloc[row]
        self.rows = np.flatnonzero(is_real & (table["lineage"] == lineage))
        if len(self.rows):
            cells = table.iloc[self.rows]
            ax = plot.tree(cells, ax=self.figure.add_subplot())
            self.points = np.column_stack([cells[time_column(cells)], compute_row_heights(cells)])
            ax.plot(*self.points[self.rows == row].T, "o", color=style.VERMILION)
        self.draw_idle()

    def _handle_click(self, event: MouseEvent) -> None:
        if event.inaxes is not None:
            offsets = event.inaxes.transData.transform(self.points) - (event.x, event.y)
            self.row_clicked.emit(int(self.rows[np.linalg.norm(offsets, axis=1).argmin()]))
