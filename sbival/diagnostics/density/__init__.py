"""Tests that need the posterior's density: of every draw of a run, and of one fit to real data.

All rest on one fact. A Metropolis step under the density leaves right draws right, however badly it
is tuned. So the tuning decides only what can be caught, and never causes a false alarm.
"""
