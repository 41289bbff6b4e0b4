"""What the Kubernetes and Slurm front ends have in common."""
