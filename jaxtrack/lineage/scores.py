"""How far a lineage is from a reference."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxtrack.lineage.matching import match_by_id, match_by_position
from jaxtrack.lineage.numbering import Rows, child_counts, number_tracks, parent_rows
from jaxtrack.lineage.status import is_real_cell
from jaxtrack.lineage.table import get_frame_indices, movies

# A reference that matches this fraction of a result's cells in its frames is taken to hold every real cell.
COMPLETE_FRACTION = 0.8


@dataclass(frozen=True)
class Score:
    """Counts over the reference's detections after the first frame of each movie.

    Attributes:
        sister_n: First detections of daughters in the reference.
        divisions_found: Divisions in the result.
        divisions_true: Divisions in the reference.
    """

    wrong: int
    """Detections whose parent differs from the reference, "none" included."""
    n: int
    """Detections scored."""
    sister_wrong: int
    """Those of `wrong` that are, in the reference, the first detection of a daughter."""
    sister_n: int
    divisions_right: int
    """Divisions whose mother and daughters are all right."""
    divisions_found: int
    divisions_true: int
    pieces: float
    """Pieces per true track: 1 if no track is broken."""
    absent: int
    """Detections of the reference that the result lacks; they count as having no parent."""
    unannotated: int = 0
    """Detections whose parent is blank in the reference; they are not scored."""
    realigned: bool = False
    """Whether the tables number their frames differently, and were aligned by the cells' positions."""

    @property
    def error(self) -> float:
        """Wrong parents, as a fraction."""
        return self.wrong / max(self.n, 1)

    @property
    def same_cell_wrong(self) -> int:
        """Wrong parents away from true divisions."""
        return self.wrong - self.sister_wrong

    @property
    def same_cell_error(self) -> float:
        """The fraction of wrong parents away from true divisions."""
        return self.same_cell_wrong / max(self.n - self.sister_n, 1)

    @property
    def sister_error(self) -> float:
        """The fraction of true daughters with a wrong parent."""
        return self.sister_wrong / max(self.sister_n, 1)

    @property
    def division_f1(self) -> float:
        """The harmonic mean of the divisions' precision and recall; 1 if neither lineage has any."""
        both = self.divisions_found + self.divisions_true
        return 2 * self.divisions_right / both if both else 1.0

    def __repr__(self) -> str:
        same_n = self.n - self.sister_n
        lines = [
            f"wrong parents     {self.error:7.2%}  {self.wrong:,} of {self.n:,}",
            f"  same cell       {self.same_cell_error:7.2%}  {self.same_cell_wrong:,} of {same_n:,}",
            f"  sisters         {self.sister_error:7.2%}  {self.sister_wrong:,} of {self.sister_n:,}",
            f"division F1       {self.division_f1:7.3f}  {self.divisions_right:,} right of "
            f"{self.divisions_found:,} found, {self.divisions_true:,} true",
            f"pieces per track  {self.pieces:7.3f}",
        ]
        if self.absent:
            lines.append(f"{self.absent:,} detections of the reference are not in the result")
        if self.unannotated:
            lines.append(
                f"{self.unannotated:,} detections have a blank parent in the reference and are not scored"
            )
        if self.realigned:
            lines.append("the tables number their frames differently; they were aligned by position")
        return "\n".join(lines)


def _count_divisions(result: pd.DataFrame, followed: Rows, annotated: Rows) -> int:
    """The divisions of `result` that the reference can judge, also those into rows that it lacks.

    Args:
        result: The table that is scored.
        followed: The rows of `result` whose match in the reference has a child.
        annotated: The rows of `result` whose match in the reference has a scored parent.
    """
    parent, frame = parent_rows(result), get_frame_indices(result)
    frame = frame + (frame.max() + 1) * movies(result)
    in_scored_frames = np.flatnonzero(np.isin(frame, frame[annotated]) & is_real_cell(result))
    is_complete = len(annotated) >= COMPLETE_FRACTION * len(in_scored_frames)
    mothers = np.union1d(followed, parent[in_scored_frames if is_complete else annotated])
    return int((child_counts(parent)[mothers[mothers >= 0]] > 1).sum())


def score(result: pd.DataFrame, truth: pd.DataFrame, *, by_position: bool = False) -> Score:
    """Compare the links of a result with those of a reference.

    The reference may cover only some of the cells: a link to a detection that it lacks counts as no link,
    and a blank parent is not scored.

    Args:
        result: A table with `id` and `parent`, or what `track` returns.
        truth: The reference table.
        by_position: Match rows that are each other's nearest in a frame, not rows of equal `id`. An offset
            between the frame numbers is removed, and a division into a detection that the reference lacks
            counts as a false division.
    """
    result = result if isinstance(result, pd.DataFrame) else result.table
    true, found = parent_rows(truth), parent_rows(result)
    in_result, is_realigned = (
        match_by_position(result, truth) if by_position else (match_by_id(result, truth), False)
    )
    present = in_result >= 0
    in_truth = np.full(len(result) + 1, -1)  # the spare last entry maps "none" to "none"
    in_truth[in_result[present]] = np.flatnonzero(present)
    parent = np.where(present, in_truth[found[in_result]], -1)

    is_later, is_blank = get_frame_indices(truth) > 0, truth["parent"].isna().to_numpy()
    scored = is_later & ~is_blank
    wrong = scored & (parent != true)
    true_children, children = child_counts(true), child_counts(parent)
    is_annotated = scored & present
    if by_position:
        children = np.where(present, child_counts(found)[in_result], 0)
        is_followed = (true_children > 0) & present
        division_count = _count_divisions(result, in_result[is_followed], in_result[is_annotated])
    else:  # A division is judged if the reference names a child of its mother, or the parent of a daughter.
        is_judged = (true_children > 0) | (child_counts(np.where(is_annotated, parent, -1)) > 0)
        division_count = int(((children > 1) & is_judged).sum())
    daughter = (true >= 0) & (true_children[true] > 1)
    right_children = child_counts(np.where(parent == true, true, -1))
    right = (true_children > 1) & (right_children == true_children) & (children == true_children)

    track = pd.factorize((result if "track" in result else number_tracks(result))["track"])[0]
    track = np.where(present, track[in_result], -1)
    within = (true >= 0) & ~daughter
    breaks = within & ((track != track[true]) | (track < 0))
    return Score(
        wrong=int(wrong.sum()),
        n=int(scored.sum()),
        sister_wrong=int((wrong & daughter).sum()),
        sister_n=int(daughter.sum()),
        divisions_right=int(right.sum()),
        divisions_found=division_count,
        divisions_true=int((true_children > 1).sum()),
        pieces=float(1 + breaks.sum() / (~within).sum()),
        absent=int((~present).sum()),
        unannotated=int((is_later & is_blank).sum()),
        realigned=is_realigned,
    )
