"""Running a job: a process that never touches the GPU forks the children that do."""
