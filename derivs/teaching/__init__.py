"""Teaching the chain rule: formulas -> chain -> evaluation -> tables, graph, quiz and lesson page."""

from derivs.teaching.explanation import Explanation, explain

__all__ = ["Explanation", "explain"]
