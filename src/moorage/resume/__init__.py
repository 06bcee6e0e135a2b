"""`run --resume`: the journal of a run, and what a later run may skip."""
