"""The parts of a plan beyond placement: feasibility, moves, rolling updates and rings."""
