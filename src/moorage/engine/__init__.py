"""What every engine shares: its interface, its loop with the scheduler, and a simulation."""
