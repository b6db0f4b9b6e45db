from .energies import ThreeMatrices as ThreeMatrices
from .energies import pairwise as pairwise
from .energies import sequential as sequential
from .track_energy import TrackEnergy as TrackEnergy
from .whole_movie import WholeMovie as WholeMovie
from .whole_movie import track_whole_movie as track_whole_movie
