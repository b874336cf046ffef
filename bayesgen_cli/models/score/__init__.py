"""Polygenic scores: weights applied to genotypes."""

from bayesgen_cli.models.score.scores import plan_score, score

__all__ = ["plan_score", "score"]
