"""The data model: movies, features, hypothesis kinds and their incidence, problems and states. Pure JAX."""
