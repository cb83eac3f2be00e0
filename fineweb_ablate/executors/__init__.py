"""Where tasks run: in local processes, on Ray, on Slurm, or under one of Hydra's launchers."""
