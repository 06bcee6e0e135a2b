"""Planning ahead of a run: what `plan` computes, and rings as jobs for `run` and `simulate`."""
