"""`python -m jaxtrack` is the `jaxtrack` command."""

from jaxtrack.cli import main

main()
