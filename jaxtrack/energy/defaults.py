"""The default energy."""

from jaxtrack.energy import appearance, cycle, events, geometry, learned, shape
from jaxtrack.energy.term import Energy


def default_energy() -> Energy:
    """Likelihoods that calibrate themselves on each movie, and a small network that corrects them."""
    energy = Energy(
        [
            geometry.Distance(),
            geometry.Midpoint(),
            geometry.Bending(),
            geometry.AffinePenalty(),
            geometry.Anchor(),
            shape.Size(),
            shape.Width(),
            shape.Orientation(),
            shape.SisterDistance(),
            shape.DivisionAxis(),
            shape.SizeConservation(),
            shape.SisterSizes(),
            shape.Overlap(),
            appearance.Intensity(),
            appearance.Mitosis(),
            events.Division(),
            cycle.Cycle(),
            events.Vanishing(),
            events.Appearance(),
            events.LoneDaughter(),
            events.Gap(),
            events.Baseline(),
            learned.Learned(),
            learned.Tempering(),
        ]
    )
    # Orientation and appearance are measured on the same mask as size, so they are not independent evidence.
    # Width adds errors on real movies, so it is off until it is given a weight.
    # The network is trusted less than on its training movies, since users' movies are of other kinds.
    return energy.weighted(Width=0, Orientation=0.8, Intensity=0.6, Mitosis=0.7, Cycle=0.3, Learned=0.8)
