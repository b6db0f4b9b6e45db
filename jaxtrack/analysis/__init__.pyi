from .comparisons import compare_conditions as compare_conditions
from .experiments import Experiment as Experiment
from .experiments import experiment as experiment
