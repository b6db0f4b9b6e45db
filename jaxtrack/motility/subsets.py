"""How far the classes depend on which of the four measures are clustered."""

from dataclasses import dataclass
from itertools import combinations

import pandas as pd

from jaxtrack.errors import unknown
from jaxtrack.motility.classes import Classification, classify
from jaxtrack.motility.tracks import keys

ALL = "CAOD"
SUBSETS = tuple("".join(letters) for size in (2, 3, 4) for letters in combinations(ALL, size))


@dataclass(frozen=True, repr=False, eq=False)
class Subsets:
    """The classification by each subset, under its initials: "CA" is confinement and asphericity.

    Attributes:
        classes: The classification by each subset.
    """

    classes: dict[str, Classification]

    @property
    def labels(self) -> pd.DataFrame:
        """A row for each track: its name, and its cluster under each subset."""
        table = self.classes[ALL].table
        return table[keys(table)].assign(**{name: found.labels for name, found in self.classes.items()})

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each subset: its clusters' sizes, and how many tracks it classes unlike all four do."""
        rows = {
            name: {
                **{f"cluster {k}": size for k, size in found.summary["tracks"].items()},
                "switched": len(self.switched(name)),
            }
            for name, found in self.classes.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("subset")

    def switched(self, first: str = "CA", second: str = ALL) -> pd.DataFrame:
        """The measures of the tracks whose cluster differs between two subsets, with both clusters."""
        one, other = self[first], self[second]
        table = one.table.drop(columns="cluster").assign(**{first: one.labels, second: other.labels})
        return table[one.labels != other.labels]

    def __getitem__(self, initials: str) -> Classification:
        for name, found in self.classes.items():
            if sorted(name) == sorted(initials):
                return found
        raise unknown("subset", initials, self.classes)

    def __repr__(self) -> str:
        return self.summary.to_string()

    def _repr_html_(self) -> str:
        return self.summary.to_html(border=0)


def compare_subsets(
    measures: pd.DataFrame, clusters: int | None = None, *, whole_tracks: bool = False
) -> Subsets:
    """Classify by all eleven subsets of two or more measures (Mokhtari et al. 2013, Tables 2 to 4).

    Args:
        measures: a row for each track, from `measure`.
        clusters: how many in each classification. By default, the number that all four measures give.
        whole_tracks: as in `classify`.
    """
    whole = classify(measures, clusters, whole_tracks=whole_tracks)
    parts = {
        name: classify(measures, whole.clusters or None, using=name, whole_tracks=whole_tracks)
        for name in SUBSETS[:-1]
    }
    return Subsets({**parts, ALL: whole})
