"""`python -m sbival`."""

import sys

from sbival.cli import main

sys.exit(main())
