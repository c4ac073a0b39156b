"""Graph rewriting: rules propose replacements, and one driver applies them. The optimizer and legalization use it."""

from armconv.rewrite.driver import MatchContext, Replacement, RewriteRule, blocker, rewrite, rule

__all__ = ["MatchContext", "Replacement", "RewriteRule", "blocker", "rewrite", "rule"]
