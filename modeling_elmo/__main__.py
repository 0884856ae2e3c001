"""`python -m modeling_elmo` is the `elmo` command."""

from .cli.main import main

raise SystemExit(main())
