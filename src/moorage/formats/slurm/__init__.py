"""What Slurm writes: its accounting and its configuration."""
