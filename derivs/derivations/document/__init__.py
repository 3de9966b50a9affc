"""What a document states: its formulas, chains of equalities, definitions and declarations."""
