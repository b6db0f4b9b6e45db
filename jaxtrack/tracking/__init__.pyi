from .annotations import labels as labels
from .fitting import fit as fit
from .result import Result as Result
from .sweeps import sweep as sweep
from .tables import track as track
from .whole_problems import problem as problem
from .whole_problems import problems as problems
from .whole_problems import to_table as to_table
