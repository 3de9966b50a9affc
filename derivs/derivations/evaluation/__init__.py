"""The value of a side of a step at a random point: the rules that a document adds to the evaluator."""
