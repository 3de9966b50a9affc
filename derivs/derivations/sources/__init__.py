"""Files to one text: includes are followed and macros expanded, and each offset maps back to its source."""
