"""Markov random fields over a few dozen binary marks. A site's states are the bits of one word."""
