from .numbering import number_tracks as number_tracks
from .scores import Score as Score
from .scores import score as score
from .selection import keep_rows as keep_rows
from .selection import subsample as subsample
