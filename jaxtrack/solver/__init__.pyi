from .annealer import Annealer as Annealer
from .annealer import Solution as Solution
from .annealing import Annealing as Annealing
from .gradients import solve as solve
from .supervision import Labels as Labels
from .supervision import likelihood_loss as likelihood_loss
