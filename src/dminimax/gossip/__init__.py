"""Mixing a tensor with the neighbours: schedules, codecs, and who sends what in a round."""
