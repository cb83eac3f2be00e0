"""executor=slurm: submitting the work as jobs, and following them."""
