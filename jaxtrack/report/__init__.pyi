from .experiment_files import write_experiment as write_experiment
from .page import write_report as write_report
