"""The whole tracker in pure JAX: passes of candidates, solve, calibration and context."""

from jaxtrack.pipeline.config import ContextParameters as ContextParameters
from jaxtrack.pipeline.config import PassConfig as PassConfig
from jaxtrack.pipeline.passes import init_state as init_state
from jaxtrack.pipeline.passes import run_pass as run_pass
from jaxtrack.pipeline.passes import run_passes as run_passes
from jaxtrack.pipeline.state import PassState as PassState
