"""`python -m fewscans` is the `fewscans` command."""

from fewscans.cli import main

raise SystemExit(main())
