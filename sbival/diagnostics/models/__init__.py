"""Tests of posterior probabilities of models."""
