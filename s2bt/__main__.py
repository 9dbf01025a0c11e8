"""`python -m s2bt` is the `s2bt` command."""

from s2bt.cli.main import main

main()
