from .formats.viewers import to_napari as to_napari
from .formats.viewers import to_networkx as to_networkx
from .reading import read as read
from .reading import read_plain as read_plain
from .safety import atomic as atomic
from .safety import protect_inputs as protect_inputs
from .writing import check_output as check_output
from .writing import write as write
