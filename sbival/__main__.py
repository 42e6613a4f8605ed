"""`python -m sbival`."""

import sys

from sbival.cli import process

sys.exit(process())
