"""`moorage serve --on slurm`: watches the queue of a Slurm cluster and, if asked to, orders it."""
