"""What all engines share: their base class, their loop with the scheduler, and a simulation."""
