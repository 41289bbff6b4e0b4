"""The Slurm front end. Slurm schedules on the open nodes, whose worst case fits the caps."""
