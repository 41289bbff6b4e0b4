"""For `wattshed simulate`: reading job files, and reporting on what became of the jobs."""
