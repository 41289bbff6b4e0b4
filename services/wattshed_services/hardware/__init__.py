"""Reading GPUs, whoever made them. Discovery and telemetry both start from `gpus`."""
