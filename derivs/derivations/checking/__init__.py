"""The verdict on one step: compare its sides, and explain a mismatch by an assumption or an edit."""
