"""What is stored, and the plain objects that hold it: nodes, workloads and meters."""
