"""Graph rewriting: rules propose replacements, and one driver applies them. The optimizer and legalization use it."""

from armconv.ir.rewrite.driver import blocker, rewrite
from armconv.ir.rewrite.rules import MatchContext, Replacement, RewriteRule, operand_orders, rule

__all__ = ["MatchContext", "Replacement", "RewriteRule", "blocker", "operand_orders", "rewrite", "rule"]
